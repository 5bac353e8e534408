"""Chat templates in the style of each family's, and tiny models that carry them."""

import json
from typing import NamedTuple

import rabbet
from tokenizers import AddedToken

from support import tokenizer_files
from support.language_models import tiny_model


class Style(NamedTuple):
    tokenizer: str  # A splitting rule, or one of SentencePiece's forms.
    controls: list  # The first ends a turn.
    template: str


CHATML = """\
{% for m in messages %}
{% if loop.first and m.role != 'system' %}{{ '<|im_start|>system\nBe so.<|im_end|>\n' }}{% endif %}
{{ '<|im_start|>' + m['role'] + '\n' + m['content'] + '<|im_end|>' }}
{% endfor %}
{% if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""

QWEN = r"""
{%- macro call_of(call) %}
    {{- '<tool_call>\n{"name": "' ~ call.name ~ '", "arguments": ' ~ call.arguments | tojson }}
    {{- '}\n</tool_call>' }}
{%- endmacro %}
{%- if tools %}
    {{- '<|im_start|>system\n<tools>\n' ~ tools | map('tojson') | join('\n') }}
    {{- '\n</tools><|im_end|>\n' }}
{%- endif %}
{%- for m in messages %}
    {%- set text = m.content if m.content is string else m.content | map(attribute='text') | join %}
    {%- if m.role == 'tool' %}
        {{- '<|im_start|>user\n<tool_response>\n' + text + '\n</tool_response><|im_end|>\n' }}
        {%- continue %}
    {%- endif %}
    {{- '<|im_start|>' + m.role + '\n' }}
    {%- if m.role == 'assistant' and thinks %}
        {%- set text = text.split('</think>')[-1].lstrip('\n') %}
        {%- if loop.last %}
            {{- '<think>\n' + (m.reasoning_content or '').strip('\n') + '\n</think>\n\n' }}
        {%- endif %}
    {%- endif %}
    {%- generation %}{{ text }}{% endgeneration %}
    {%- for call in m.tool_calls %}
        {{- '\n' if text or not loop.first }}{{ call_of(call.function) }}
    {%- endfor %}
    {{- '<|im_end|>\n' }}
{%- endfor %}
{%- if add_generation_prompt %}
    {{- '<|im_start|>assistant\n' }}
    {{- '<think>\n\n</think>\n\n' if enable_thinking is false }}
{%- endif %}"""

LLAMA2 = r"""
{%- set first = namespace(text='') %}
{%- for m in messages %}
    {%- if m.role == 'system' %}
        {%- set first.text = '<<SYS>>\n' + m.content + '\n<</SYS>>\n\n' %}
    {%- elif m.role == 'assistant' %}
        {{- ' ' + m.content.strip() + ' ' + eos_token }}
    {%- else %}
        {{- bos_token + '[INST] ' + (first.text + m.content).strip() + ' [/INST]' }}
        {%- set first.text = '' %}
    {%- endif %}
{%- endfor %}"""

LLAMA3 = r"""
{%- macro header(role) %}{{ '<|start_header_id|>%s<|end_header_id|>\n\n' % role }}{% endmacro %}
{{- bos_token + header('system') + 'Year: ' + strftime_now('%Y') + '\n' }}
{%- for tool in tools or [] %}{{ tool | tojson(indent=4) }}{% endfor %}<|eot_id|>
{%- for m in messages %}
    {%- if 'tool_calls' in m %}
        {%- if m.tool_calls | length > 1 %}{{ raise_exception('One call at a time!') }}{% endif %}
        {%- set call = m.tool_calls[0].function %}
        {{- header('assistant') }}{"name": "{{ call.name }}", "parameters": {{
            call.arguments | tojson }}}<|eom_id|>
    {%- else %}
        {{- (header(m.role) + m.content | trim + '<|eot_id|>\n') | trim }}
    {%- endif %}
{%- endfor %}
{{- header('assistant') if add_generation_prompt }}"""

MISTRAL = r"""
{{- bos_token }}
{%- if tools is not none %}[AVAILABLE_TOOLS] {{ tools | tojson }}[/AVAILABLE_TOOLS]{% endif %}
{%- for m in messages %}
    {%- if m.tool_calls is defined %}
        {{- '[TOOL_CALLS] [' }}
        {%- for call in m.tool_calls %}
            {%- if call.id | length != 9 %}{{ raise_exception('An id has nine signs.') }}{% endif %}
            {{- (call.function | tojson)[:-1] + ', "id": "' + call.id + '"}' }}
            {{- ']' + eos_token if loop.last else ', ' }}
        {%- endfor %}
    {%- elif m.role == 'assistant' %}
        {{- ' ' + m.content | trim + eos_token }}
    {%- else %}
        {{- '[INST] {}[/INST]'.format(m.content) }}
    {%- endif %}
{%- endfor %}"""

TEKKEN = r"""
{{- bos_token }}
{%- if tools %}[AVAILABLE_TOOLS]{{ tools | tojson }}[/AVAILABLE_TOOLS]{% endif %}
{%- for m in messages %}
    {%- if m.role != 'assistant' %}[INST]{{ m.content }}[/INST]{% continue %}{% endif %}
    {{- m.content }}
    {%- for call in m.tool_calls %}
        {{- '[TOOL_CALLS]' + call.function.name + '[CALL_ID]' + call.id }}
        {{- '[ARGS]' + call.function.arguments | tojson }}
    {%- endfor %}
    {{- eos_token }}
{%- endfor %}"""

GEMMA = r"""
{{- bos_token }}
{%- for m in messages %}
    {%- set role = 'model' if m.role == 'assistant' else m.role %}
    {%- set turn %}<start_of_turn>{{ role }}{{ '\n' }}{{ m.content | trim }}{% endset %}
    {{- [turn, '<end_of_turn>\n'] | join }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<start_of_turn>model\n' }}{% endif %}"""

PHI = r"""
{%- for m in messages %}{{ '<|' + m.role + '|>\n' + m.content + '<|end|>\n' }}{% endfor %}
{{- '<|assistant|>\n' if add_generation_prompt else eos_token }}"""

IM = ["<|im_end|>", "<|im_start|>"]
HEADERS = ["<|eot_id|>", "<|eom_id|>", "<|start_header_id|>", "<|end_header_id|>", "<|python_tag|>"]
INST = ["</s>", "[INST]", "[/INST]", "[AVAILABLE_TOOLS]", "[/AVAILABLE_TOOLS]", "[TOOL_CALLS]"]
PHI_ROLES = [
    AddedToken(f"<|{name}|>", rstrip=True, lstrip=name == "user", special=True, normalized=False)
    for name in ("end", "system", "user", "assistant")
]
NORMALIZED = [AddedToken(text, special=True, normalized=True) for text in ("</s>", "<s>")]
STYLES = {
    "chatml": Style("smollm", IM, CHATML),
    "qwen2.5": Style("qwen2", IM, QWEN),
    "qwen3": Style("qwen2", IM, "{%- set thinks = true %}" + QWEN),
    "llama2": Style("llama2", ["</s>"], LLAMA2),
    "llama2-normalized": Style("llama2", NORMALIZED, LLAMA2),
    "llama3": Style("llama-bpe", HEADERS, LLAMA3),
    "mistral": Style("mistral", INST, MISTRAL),
    "tekken": Style("tekken", [*INST, "[CALL_ID]", "[ARGS]"], TEKKEN),
    "gemma": Style("gemma3", ["<end_of_turn>", "<start_of_turn>"], GEMMA),
    "phi": Style("llama2", PHI_ROLES, PHI),
}


def tokenizer_of(style, literals=("<tool_call>", "</tool_call>")):
    is_marked = style.tokenizer in tokenizer_files.MARKED_FORMS
    make = tokenizer_files.marked if is_marked else tokenizer_files.byte_level
    tokenizer = make(style.tokenizer)
    tokenizer.add_special_tokens(style.controls)
    tokenizer.add_tokens([AddedToken(t, normalized=False) for t in literals])
    return tokenizer


def write_chat_model(folder, style, **settings):
    """Its weights are random. `settings` go into tokenizer_config.json."""
    tokenizer = tokenizer_of(style)
    ends = [tokenizer.token_to_id(str(style.controls[0])), tokenizer.token_to_id("<|eom_id|>")]
    model = tiny_model(
        vocab_size=tokenizer.get_vocab_size(),
        num_hidden_layers=1,
        eos_token_id=[id for id in ends if id is not None],
    )
    model.write_folder(folder, tokenizer=tokenizer)
    usual = {"bos_token": "<s>", "eos_token": "</s>", "chat_template": style.template}
    (folder / "tokenizer_config.json").write_text(json.dumps(usual | settings))
    return folder


def chat_model(folder, style="chatml", template=None, **settings):
    style = STYLES[style] if template is None else STYLES[style]._replace(template=template)
    return rabbet.load_language_model(write_chat_model(folder, style, **settings), threads=1)
