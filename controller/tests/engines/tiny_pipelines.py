"""Writes Diffusers pipelines of a few megabytes, with seeded random weights: tiny_pipelines.py FOLDER

`tiny-sd` draws pictures, `tiny-edit` edits them and `tiny-wan` makes videos. What they make is close to noise.
"""

import sys
from pathlib import Path

import diffusers
import torch
import transformers

LETTERS = [chr(code) for code in range(33, 127)]


def stable_diffusion_parts() -> dict[str, object]:
    tokens = ["<|startoftext|>", "<|endoftext|>", *LETTERS, *(f"{letter}</w>" for letter in LETTERS)]
    text = transformers.CLIPTextConfig(
        vocab_size=len(tokens),
        hidden_size=32,
        intermediate_size=32,
        num_hidden_layers=1,
        num_attention_heads=4,
        bos_token_id=0,
        eos_token_id=1,
    )
    return {
        "vae": diffusers.AutoencoderKL(
            block_out_channels=(32, 32),
            down_block_types=("DownEncoderBlock2D",) * 2,
            up_block_types=("UpDecoderBlock2D",) * 2,
        ),
        "unet": diffusers.UNet2DConditionModel(
            sample_size=32,
            block_out_channels=(32, 32),
            layers_per_block=1,
            cross_attention_dim=32,
            down_block_types=("DownBlock2D", "CrossAttnDownBlock2D"),
            up_block_types=("CrossAttnUpBlock2D", "UpBlock2D"),
        ),
        "text_encoder": transformers.CLIPTextModel(text),
        "tokenizer": transformers.CLIPTokenizer(
            vocab={token: number for number, token in enumerate(tokens)}, merges=[], model_max_length=77
        ),
        "scheduler": diffusers.DDIMScheduler(steps_offset=1, clip_sample=False),
        "safety_checker": None,
        "feature_extractor": None,
        "requires_safety_checker": False,
    }


def wan_transformer() -> diffusers.WanTransformer3DModel:
    return diffusers.WanTransformer3DModel(
        num_attention_heads=2, attention_head_dim=12, text_dim=32, ffn_dim=32, num_layers=1, rope_max_seq_len=64
    )


def wan() -> diffusers.WanPipeline:
    """With two stages, since vLLM-Omni always passes `guidance_scale_2`, which a pipeline of one refuses."""
    pieces = [(piece, 0.0) for piece in ["<pad>", "</s>", "<unk>", "\N{LOWER ONE EIGHTH BLOCK}", *LETTERS]]
    text = transformers.UMT5Config(vocab_size=len(pieces), d_model=32, d_kv=8, d_ff=32, num_layers=1, num_heads=4)
    return diffusers.WanPipeline(
        vae=diffusers.AutoencoderKLWan(base_dim=4, dim_mult=[1, 1, 1, 1], num_res_blocks=1),
        transformer=wan_transformer(),
        transformer_2=wan_transformer(),
        boundary_ratio=0.875,
        text_encoder=transformers.UMT5EncoderModel(text),
        tokenizer=transformers.T5Tokenizer(vocab=pieces, extra_ids=0),
        scheduler=diffusers.FlowMatchEulerDiscreteScheduler(shift=7.0),
    )


def main() -> None:
    folder = Path(sys.argv[1])
    torch.manual_seed(0)
    parts = stable_diffusion_parts()
    diffusers.StableDiffusionPipeline(**parts).save_pretrained(folder / "tiny-sd")
    diffusers.StableDiffusionImg2ImgPipeline(**parts).save_pretrained(folder / "tiny-edit")
    wan().save_pretrained(folder / "tiny-wan")


if __name__ == "__main__":
    main()
