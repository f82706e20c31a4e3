"""Graph-break cases for distributed code, on a fake process group that opens no socket.

The format is that of torch_cases.py, and the markers come from oracle_torch.py on torch 2.13.
"""

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from torch import nn
from torch.distributed.device_mesh import init_device_mesh


def _group():
    """Rank 0 of two."""
    from torch.testing._internal.distributed.fake_pg import FakeStore

    if not dist.is_initialized():
        dist.init_process_group("fake", store=FakeStore(), rank=0, world_size=2)
    return dist.group.WORLD


def _mesh():
    _group()
    return init_device_mesh("cpu", (2,), mesh_dim_names=("data",))


def case_all_reduce():
    _group()

    def fn(x):
        y = x * 2
        dist.all_reduce(y, dist.ReduceOp.MAX)
        return y + 1

    return fn, (torch.ones(4),)


def case_all_reduce_async():
    _group()

    def fn(x):
        y = x * 2
        dist.all_reduce(y, async_op=True)  # break: UnsupportedOperationBreak
        return y + 1

    return fn, (torch.ones(4),)


def case_all_reduce_async_by_position():
    _group()

    def fn(x):
        y = x * 2
        dist.all_reduce(y, dist.ReduceOp.SUM, None, True)  # break: UnsupportedOperationBreak
        return y + 1

    return fn, (torch.ones(4),)


def case_waited_on_later():
    _group()

    def fn(x):
        y = x * 2
        work = dist.all_reduce(y, async_op=True)  # break: UnsupportedOperationBreak
        y = y.sin()
        work.wait()  # break: BuiltinFunctionBreak
        return y + 1

    return fn, (torch.ones(4),)


def case_all_gather():
    _group()

    def fn(x):
        y = x * 2
        dist.all_gather([x.clone(), x.clone()], y)
        return y + 1

    return fn, (torch.ones(4),)


def case_all_gather_into_tensor():
    _group()

    def fn(x):
        y = x * 2
        dist.all_gather_into_tensor(torch.empty(8), y)
        return y + 1

    return fn, (torch.ones(4),)


def case_reduce_scatter_tensor():
    _group()

    def fn(x):
        y = x * 2
        dist.reduce_scatter_tensor(torch.empty(2), y)
        return y + 1

    return fn, (torch.ones(4),)


def case_reduce_scatter():
    _group()

    def fn(x):
        y = x * 2
        dist.reduce_scatter(y, [x, x])  # break: BuiltinFunctionBreak
        return y + 1

    return fn, (torch.ones(4),)


def case_all_to_all_single():
    _group()

    def fn(x):
        y = x * 2
        dist.all_to_all_single(y, x)
        return y + 1

    return fn, (torch.ones(4),)


def case_all_to_all():
    _group()

    def fn(x):
        y = x * 2
        dist.all_to_all([y, y], [x, x])  # break: BuiltinFunctionBreak
        return y + 1

    return fn, (torch.ones(4),)


def case_barrier():
    _group()

    def fn(x):
        y = x * 2
        dist.barrier()  # break: BuiltinFunctionBreak
        return y + 1

    return fn, (torch.ones(4),)


def case_broadcast():
    _group()

    def fn(x):
        y = x * 2
        dist.broadcast(y, 0)  # break: BuiltinFunctionBreak
        return y + 1

    return fn, (torch.ones(4),)


def case_reduce():
    _group()

    def fn(x):
        y = x * 2
        dist.reduce(y, 0)  # break: BuiltinFunctionBreak
        return y + 1

    return fn, (torch.ones(4),)


def case_gather():
    _group()

    def fn(x):
        y = x * 2
        dist.gather(y, [x.clone(), x.clone()])  # break: BuiltinFunctionBreak
        return y + 1

    return fn, (torch.ones(4),)


def case_scatter():
    _group()

    def fn(x):
        y = x * 2
        dist.scatter(y, [x, x])  # break: BuiltinFunctionBreak
        return y + 1

    return fn, (torch.ones(4),)


def case_send():
    _group()

    def fn(x):
        y = x * 2
        dist.send(y, 1)  # break: UnsupportedOperationBreak
        return y + 1

    return fn, (torch.ones(4),)


def case_recv():
    _group()

    def fn(x):
        y = x * 2
        dist.recv(y, 1)  # break: UnsupportedOperationBreak
        return y + 1

    return fn, (torch.ones(4),)


def case_isend():
    _group()

    def fn(x):
        y = x * 2
        dist.isend(y, 1)  # break: UnsupportedOperationBreak
        return y + 1

    return fn, (torch.ones(4),)


def case_irecv():
    _group()

    def fn(x):
        y = x * 2
        dist.irecv(y, 1)  # break: UnsupportedOperationBreak
        return y + 1

    return fn, (torch.ones(4),)


def case_batched_sends():
    _group()

    def fn(x):
        y = x * 2
        sends = [dist.P2POp(dist.isend, y, 1)]  # break: UnsupportedOperationBreak
        dist.batch_isend_irecv(sends)  # break: UnsupportedOperationBreak
        return y + 1

    return fn, (torch.ones(4),)


def case_new_group():
    _group()

    def fn(x):
        y = x * 2
        dist.new_group([0, 1])  # break: BuiltinFunctionBreak
        return y + 1

    return fn, (torch.ones(4),)


def case_coalesced():
    _group()

    def fn(x):
        y = x * 2
        dist.all_reduce_coalesced([y])  # break: SideEffectBreak
        return y + 1

    return fn, (torch.ones(4),)


def case_rank_and_size():
    group = _group()

    def fn(x):
        y = x * 2
        y = y * dist.get_rank() * dist.get_world_size(group) * dist.is_initialized()
        return y + 1

    return fn, (torch.ones(4),)


def case_backend():
    _group()

    def fn(x):
        y = x * 2
        y = y * (dist.get_backend() == "nccl")
        return y + 1

    return fn, (torch.ones(4),)


def case_global_rank():
    group = _group()

    def fn(x):
        y = x * 2
        y = y * dist.get_global_rank(group, 0) * dist.get_group_rank(group, 0)
        return y + 1

    return fn, (torch.ones(4),)


def case_group_ranks():
    group = _group()

    def fn(x):
        y = x * 2
        y = y * len(dist.get_process_group_ranks(group))
        return y + 1

    return fn, (torch.ones(4),)


def case_group_methods():
    group = _group()

    def fn(x):
        y = x * 2
        y = y * group.size() * group.rank()
        return y + 1

    return fn, (torch.ones(4),)


def case_backend_available():
    _group()

    def fn(x):
        y = x * 2
        y = y * dist.is_nccl_available() * dist.is_gloo_available()
        return y + 1

    return fn, (torch.ones(4),)


def case_launched():
    _group()

    def fn(x):
        y = x * 2
        y = y * dist.is_torchelastic_launched()
        return y + 1

    return fn, (torch.ones(4),)


def case_local_rank():
    _group()

    def fn(x):
        y = x * 2
        y = y * dist.get_node_local_rank(0)
        return y + 1

    return fn, (torch.ones(4),)


def case_functional_all_reduce():
    group = _group()

    def fn(x):
        y = x * 2
        y = functional.all_reduce(y, "sum", group)
        return y + 1

    return fn, (torch.ones(4),)


def case_functional_broadcast():
    group = _group()

    def fn(x):
        y = x * 2
        y = functional.broadcast(y, 0, group)
        return y + 1

    return fn, (torch.ones(4),)


def case_functional_gather():
    group = _group()

    def fn(x):
        y = x * 2
        y = functional.all_gather_tensor(y, 0, group)
        return y + 1

    return fn, (torch.ones(4),)


def case_differentiable_all_reduce():
    from torch.distributed.nn.functional import all_reduce

    _group()

    def fn(x):
        return all_reduce(x * 2, group=dist.group.WORLD) + 1  # break: UnsupportedOperationBreak

    return fn, (torch.ones(4, requires_grad=True),)


def case_differentiable_broadcast():
    from torch.distributed.nn.functional import broadcast

    _group()

    def fn(x):
        return broadcast(x * 2, 0, dist.group.WORLD) + 1  # break: UnsupportedOperationBreak

    return fn, (torch.ones(4, requires_grad=True),)


def case_mesh_queries():
    mesh = _mesh()

    def fn(x):
        y = x * mesh.size() * mesh.get_local_rank() * mesh["data"].ndim
        dist.all_reduce(y, group=mesh.get_group())
        return y

    return fn, (torch.ones(4),)


def case_distribute_tensor():
    from torch.distributed.tensor import Shard, distribute_tensor

    mesh = _mesh()

    def fn(x):
        return distribute_tensor(x, mesh, [Shard(0)]).to_local()  # break: BuiltinFunctionBreak

    return fn, (torch.ones(4),)


def case_full_tensor():
    from torch.distributed.tensor import DTensor, Shard

    def fn(x):
        return (x * 2).full_tensor()

    return fn, (DTensor.from_local(torch.ones(4), _mesh(), [Shard(0)]),)


def case_tensor_parallel():
    from torch.distributed.tensor.parallel import ColwiseParallel, parallelize_module

    layer = parallelize_module(nn.Linear(4, 4), _mesh(), ColwiseParallel())

    def fn(x):
        return layer(x).relu()

    return fn, (torch.ones(4, 4),)


def case_fully_shard():
    from torch.distributed.fsdp import fully_shard

    layer = fully_shard(nn.Linear(4, 4), mesh=_mesh())

    def fn(x):
        return layer(x).relu()  # break: UnsupportedTorchAPIBreak

    return fn, (torch.ones(4, 4),)


def case_fully_shard_by_layer():
    from torch.distributed.fsdp import fully_shard

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = nn.Linear(4, 4), nn.Linear(4, 4)

        def forward(self, x):
            y = self.first(x).relu()  # break: UnsupportedTorchAPIBreak
            return self.second(y)  # break: UnsupportedTorchAPIBreak

    model, mesh = Model(), _mesh()
    for part in model.first, model.second, model:
        fully_shard(part, mesh=mesh)

    def fn(x):
        return model(x).sum()  # break: UnsupportedTorchAPIBreak

    return fn, (torch.ones(4, 4),)


def case_data_parallel():
    _group()
    layer = nn.parallel.DistributedDataParallel(nn.Linear(4, 4))

    def fn(x):
        return layer(x).relu()  # break: BuiltinFunctionBreak

    return fn, (torch.ones(4, 4),)


def case_data_parallel_without_sync():
    _group()
    layer = nn.parallel.DistributedDataParallel(nn.Linear(4, 4))

    def fn(x):
        with layer.no_sync():
            return layer(x).relu()  # break: BuiltinFunctionBreak

    return fn, (torch.ones(4, 4),)


def case_replicate():
    from torch.distributed._composable.replicate import replicate

    _group()
    layer = replicate(nn.Linear(4, 4))

    def fn(x):
        return layer(x).relu()  # break: UnsupportedOperationBreak

    return fn, (torch.ones(4, 4),)


def case_checkpoint_wrapper():
    from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper

    layer = checkpoint_wrapper(nn.Linear(4, 4))

    def fn(x):
        return layer(x).relu()

    return fn, (torch.ones(4, 4),)
