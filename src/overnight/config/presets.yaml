# Shapes for --config. The first three are those of WangZesen/tiny-llm; 110m is GPT-2 small's.
# vocab_size applies only when a tokenizer is to be learned.
20m:
  vocab_size: 32000
  settings:
    model: {layers: 8, width: 320, heads: 5, ffn_width: 896, context: 1024}
50m:
  vocab_size: 32000
  settings:
    model: {layers: 10, width: 512, heads: 8, ffn_width: 1408, context: 1024}
90m:
  vocab_size: 32000
  settings:
    model: {layers: 14, width: 640, heads: 10, ffn_width: 1792, context: 1024}
110m:
  vocab_size: 32768
  settings:
    model: {layers: 12, width: 768, heads: 12, ffn_width: 2048, context: 1024}
    training: {batch_tokens: 98304}
