"""SmolLM2, by its name on the hub, against transformers."""

import pytest
import rabbet
from support.needs import need_package

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
CHAT = (
    "<|im_start|>system\nAnswer briefly.<|im_end|>\n"
    "<|im_start|>user\nWhat is the capital of France?<|im_end|>\n<|im_start|>assistant\n"
)

pytestmark = pytest.mark.all_only


@pytest.fixture(scope="module")
def lm(hub):
    hub(NAME, "model.safetensors")
    return rabbet.load_language_model(NAME, context=64)


@pytest.mark.parametrize(
    ("prompt", "reason"), [("Zoë’s café sells 🍰 and", "max_tokens"), (CHAT, "stop_token")]
)
def test_greedy_text(lm, prompt, reason):
    need_package("transformers")
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(NAME)
    oracle = AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32)
    inputs = tokenizer(prompt, return_tensors="pt")
    size = inputs.input_ids.shape[1]
    ids = oracle.generate(**inputs, do_sample=False, max_new_tokens=16)[0, size:]

    generation = lm.generate(prompt, max_tokens=16, special=True)
    assert "".join(generation) == tokenizer.decode(ids, skip_special_tokens=True)
    assert (generation.prompt_size, generation.stop_reason) == (size, reason)
