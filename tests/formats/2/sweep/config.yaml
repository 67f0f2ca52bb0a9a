format: 2
recipe: portable
budget:
  steps: 2
data:
  sources:
  - /tmp/format-2/stories.jsonl
  valid: []
  tokenizer: char
  parse_special: false
  encoding: utf-8
  lines: false
  keep_markup: false
  dedup: false
model:
  layers: 1
  width: 8
  heads: 1
  ffn_width: 16
  context: 16
training:
  batch_tokens: 64
  seed: 0
  device: cpu
  precision: fp32
  compile: false
  keep_checkpoints: 0
  prompt: ''
  valid_bytes: 2000
analysis: {}
slurm: {}
ssh: {}
vast: {}
