# Asks the diffusion stage to keep its reference images' attention cache in FP8, so that more of them might fit.
# The keys differ between releases of vLLM-Omni, and this file has not been tried on a real one. If the setting never
# reaches the model, reference-capacity.toml reports the variant as inert.
stages:
  - stage_id: 0
    kv_cache_dtype: fp8
