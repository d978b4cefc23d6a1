"""Trains an unmodified GPT-2 from its random init, with dropout on. Every device draws the same numbers."""

import io

import torch
from transformers import GPT2Config, GPT2LMHeadModel

import torch_ascend_ops as ao

DEVICE = "npu" if hasattr(torch, "npu") and torch.npu.is_available() else "cpu"
CONFIG = GPT2Config(vocab_size=64, n_positions=16, n_embd=32, n_layer=2, n_head=2, bos_token_id=0, eos_token_id=0)
STEPS = 6


def start(seed: int) -> tuple[GPT2LMHeadModel, torch.optim.Optimizer]:
    torch.manual_seed(seed)
    with torch.device(DEVICE):
        model = GPT2LMHeadModel(CONFIG).train()
    return model, torch.optim.AdamW(model.parameters(), lr=0.01)


def train(model: GPT2LMHeadModel, optimizer: torch.optim.Optimizer, steps: int) -> list[float]:
    losses = []
    for _ in range(steps):
        tokens = torch.randint(48, (8, 1), device=DEVICE) + torch.arange(16, device=DEVICE)  # it learns to count
        loss = model(tokens, labels=tokens, use_cache=False).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return losses


def report(name: str, losses: list[float]) -> None:
    print(f"{name:>14}:", *(f"{loss:.6f}" for loss in losses))


ao.use_portable_random(True)

report("plain", train(*start(0), STEPS))

model, optimizer = start(0)
model.activation_checkpointing_enable()
report("checkpointing", train(model, optimizer, STEPS))

# The CPU's generator is all the random state that there is, so a run can resume on another kind of device.
model, optimizer = start(0)
before, file = train(model, optimizer, STEPS // 2), io.BytesIO()
torch.save([model.state_dict(), optimizer.state_dict(), torch.get_rng_state()], file)

model, optimizer = start(1)
weights, moments, random_state = torch.load(io.BytesIO(file.getvalue()), map_location="cpu")
model.load_state_dict(weights)
optimizer.load_state_dict(moments)
torch.set_rng_state(random_state)
report("resumed", before + train(model, optimizer, STEPS - len(before)))
