# Shapes for --config. The first three are those of WangZesen/tiny-llm; 110m is GPT-2 small's.
20m:
  model: {layers: 8, width: 320, heads: 5, kv_heads: 5, ffn_width: 896, context: 1024}
  data: {vocab_size: 32000}
50m:
  model: {layers: 10, width: 512, heads: 8, kv_heads: 8, ffn_width: 1408, context: 1024}
  data: {vocab_size: 32000}
90m:
  model: {layers: 14, width: 640, heads: 10, kv_heads: 10, ffn_width: 1792, context: 1024}
  data: {vocab_size: 32000}
110m:
  model: {layers: 12, width: 768, heads: 12, kv_heads: 12, ffn_width: 2048, context: 1024}
  data: {vocab_size: 32768}
  training: {batch_tokens: 98304}
