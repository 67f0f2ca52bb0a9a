format: 2
recipe: portable
budget:
  steps: 12
data:
  sources:
  - /tmp/format-2/stories.jsonl
  valid: []
  vocab_size: 280
  parse_special: false
  encoding: utf-8
  lines: false
  keep_markup: false
  dedup: false
chat:
  sources:
  - /tmp/format-2/faq.csv
  encoding: utf-8
  share: 0.25
model:
  layers: 1
  width: 8
  heads: 1
  ffn_width: 16
  context: 32
training:
  batch_tokens: 256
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
