# For vLLM-Omni 0.32.0rc1. Qwen-Image-2.1 keeps the values of its reference pictures' attention cache in FP8, so that more
# of them might fit. If the setting never reaches the model, reference-capacity.toml reports the variant as inert.
stages:
  - stage_id: 0
    extras:
      prefix_kv_cache_dtype: fp8_v
