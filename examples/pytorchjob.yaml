# kubectl apply -f examples/pytorchjob.yaml
# Kubeflow's Training Operator gives each pod RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT.
# Supply an image with gpu-loader installed and this folder at /examples, and a volume that all pods share.
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: clicks
spec:
  pytorchReplicaSpecs:
    Master:
      replicas: 1
      restartPolicy: OnFailure
      template: &pod
        spec:
          containers:
            - name: pytorch
              image: your-image
              workingDir: /data
              command: [python, /examples/train_ddp.py, clicks]
              resources:
                limits: {cpu: "8", memory: 16Gi, nvidia.com/gpu: 1}
              volumeMounts:
                - {name: data, mountPath: /data}
          volumes:
            - name: data
              persistentVolumeClaim: {claimName: clicks}
    Worker:
      replicas: 3
      restartPolicy: OnFailure
      template: *pod
