"""A DeepSpeed job with an mpu, which stops an epoch and resumes it. Arguments: folder, ranks per replica."""

import sys
from pathlib import Path

import deepspeed
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh

from tests.integrations.resuming import STOP, new_loader, save_record, train


class Mpu:
    """The interface that DeepSpeed asks of Megatron's model-parallel unit."""

    def __init__(self, width):
        shape = (dist.get_world_size() // width, width)
        mesh = init_device_mesh("cpu", shape, mesh_dim_names=("data", "model"))
        data, model = mesh.get_group("data"), mesh.get_group("model")
        self.get_data_parallel_group, self.get_model_parallel_group = (lambda: data), (lambda: model)
        self.get_data_parallel_rank, self.get_model_parallel_rank = data.rank, model.rank
        self.get_data_parallel_world_size, self.get_model_parallel_world_size = data.size, model.size


def start():
    model = torch.nn.Linear(1, 1)
    optimizer = torch.optim.Adam(model.parameters())
    config = {"train_micro_batch_size_per_gpu": 8}
    engine, *_ = deepspeed.initialize(model=model, optimizer=optimizer, mpu=mpu, config=config)

    def update(loss):
        engine.backward(loss)
        engine.step()

    return engine, update, new_loader(folder, group=mpu)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    deepspeed.init_distributed("gloo")
    mpu = Mpu(int(sys.argv[2]))
    engine, update, loader = start()
    loader.verify()
    ids = train(engine, loader, STOP, update)
    engine.save_checkpoint(folder / "checkpoint", client_state={"loader": loader.state_dict()})

    engine, update, loader = start()
    loader.load_state_dict(engine.load_checkpoint(folder / "checkpoint")[1]["loader"])
    ids += train(engine, loader, None, update)
    save_record(folder, dist.get_rank(), {"ids": ids, "local_rank": loader.world.local_rank})
    dist.destroy_process_group()
