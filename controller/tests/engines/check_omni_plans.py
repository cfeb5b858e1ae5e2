"""Puts commands and requests through vLLM-Omni's own parser, config loader and request models: check_omni_plans.py FILE

FILE is JSON with `commands`, each a list of words, and `requests` as the stand-in server records them. This prints a
JSON object: what was refused, and the `extras` that each deploy config gives the model.
"""

import inspect
import json
import sys
import tempfile
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm_omni.config.resolver import resolve_omni_config
from vllm_omni.diffusion.models.qwen_image_21.qwen_image_21_transformer import _normalize_prefix_kv_cache_dtype
from vllm_omni.entrypoints.cli import serve
from vllm_omni.entrypoints.openai import api_server
from vllm_omni.entrypoints.openai.protocol import audio, images
from vllm_omni.entrypoints.openai.video.generation import helpers
from vllm_omni.utils.tracking_parser import TrackingArgumentParser

MODELS = {
    "/v1/images/generations": images.ImageGenerationRequest,
    "/v1/audio/speech": audio.OpenAICreateSpeechRequest,
    "/v1/audio/generate": audio.OpenAICreateAudioGenerateRequest,
    "/v1/chat/completions": ChatCompletionRequest,
}
FORMS = {"/v1/images/edits": api_server.edit_images, "/v1/videos": helpers._parse_video_form}
# vLLM-Omni reads these from vLLM's chat request, which keeps the fields that it does not declare.
CHAT_EXTRAS = {"modalities", "return_stage_metrics"}


def extras_of(deploy_config: str) -> dict[str, Any]:
    """The loader needs only the name of the model's pipeline, and none of its weights."""
    with tempfile.TemporaryDirectory() as model:
        index = {"_class_name": "QwenImage21Pipeline", "_diffusers_version": "0.40.0"}
        Path(model, "model_index.json").write_text(json.dumps(index))
        resolved = resolve_omni_config(
            model,
            trust_remote_code=False,
            deploy_config_path=deploy_config,
            cli_overrides={},
            stage_overrides=None,
            strategy_config_path=None,
        )
    extras = resolved.stage_configs[0].diffusion_config.extras
    _normalize_prefix_kv_cache_dtype(extras["prefix_kv_cache_dtype"])
    return extras


def check_request(path: str, fields: dict[str, Any], files: list[tuple[str, int]]) -> None:
    if path in MODELS:
        MODELS[path].model_validate(fields)
        known = set(MODELS[path].model_fields) | (CHAT_EXTRAS if "chat" in path else set())
    else:
        parameters = inspect.signature(FORMS[path], eval_str=True).parameters
        known = set(parameters)
        for name in known & set(fields):
            TypeAdapter(parameters[name].annotation).validate_python(fields[name])
    # The server ignores a field that it does not know.
    unknown = {*fields, *(name for name, _ in files)} - known
    if unknown:
        raise ValueError(f"unknown fields {sorted(unknown)}")


def main() -> None:
    given = json.loads(Path(sys.argv[1]).read_text())
    serve._ensure_vllm_platform()
    parser, command = TrackingArgumentParser(), serve.OmniServeCommand()
    command.subparser_init(parser.add_subparsers(dest="subparser"))
    refused, extras = [], []
    for words in given["commands"]:
        try:
            args = parser.parse_args(words[1:])
            command.validate(args)
            if args.deploy_config:
                extras.append(extras_of(args.deploy_config))
        except (Exception, SystemExit) as error:
            refused.append(f"{' '.join(words)}: {error!r}")
    for request in given["requests"]:
        try:
            check_request(**request)
        except ValueError as error:
            refused.append(f"{request['path']}: {error}")
    print(json.dumps({"refused": refused, "extras": extras}))


if __name__ == "__main__":
    main()
