import torch

from overnight.models.interface import Tree
from overnight.models.loading import load_model
from overnight.training.prefixes import SharedPrefixes


def test_a_shared_prompt_is_computed_once_and_gives_the_same_states_and_gradients(chat_model):
    model, draw = load_model(chat_model).model.requires_grad_(), torch.Generator().manual_seed(0)
    texts = torch.randint(200, (2, 4, 16), generator=draw)
    texts[..., :9] = texts[0, 0, :9]
    inputs, places = texts.flatten(1), torch.arange(64).expand(2, -1)
    starts, mask = places % 16 == 0, (places % 16 > 11) & (places < torch.tensor([[64], [48]]))
    shared = SharedPrefixes.of(inputs, starts, mask)
    assert shared.ids.size(1) == 48

    def first_block(hidden):
        return torch.autograd.grad(
            hidden[mask][:, :8].sum(), list(model.transformer_blocks()[0].parameters())
        )

    ours, packed = shared.hidden(model), model.hidden(inputs, tree=Tree.of_packed(starts, varlen=False))
    torch.testing.assert_close(ours[mask], packed[mask], atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(first_block(ours), first_block(packed), atol=1e-3, rtol=1e-3)
