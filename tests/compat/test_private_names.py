"""Private upstream names and swaps stay in `compat`, and upstream still uses each in the way that we rely on."""

import ast
import re
from importlib.util import find_spec
from pathlib import Path

import pytest
from trl import DPOTrainer, SFTTrainer

import trl_coverage

PACKAGE = Path(trl_coverage.__file__).parent
TREES = {path.relative_to(PACKAGE): ast.parse(path.read_text()) for path in PACKAGE.rglob("*.py")}
IN_COMPAT = [node for path, tree in TREES.items() if path.parts[0] == "compat" for node in ast.walk(tree)]
OUR_OWN = {"_tapped", "_on_output", "_sampler_in_use"}
OF_NAMED_TUPLES = {"_asdict", "_replace", "_fields"}

# For each upstream file: the names that we lean on, each with the use of it that we need.
CONTRACTS = {
    "transformers/trainer.py": {
        "_finalize_training": "return self._finalize_training(",
        "_finish_current_push": "def _finish_current_push(self)",
        "_get_grad_norm": "grad_norm = self._get_grad_norm(",
        "_get_output_dir": "run_dir = self._get_output_dir(trial=trial)",
        "_get_train_sampler": "self._get_train_sampler",
        "_loss_shifts_labels": "if self._loss_shifts_labels",
        "_maybe_log_save_evaluate": "self._maybe_log_save_evaluate(",
        "_prepare_inputs": "inputs = self._prepare_inputs(inputs)",
        "_push_from_checkpoint": "self._push_from_checkpoint(output_dir)",
        "_run_epoch": "self._run_epoch( model=model, epoch=epoch,",
        "_save": "self._save(output_dir",
        "_save_checkpoint": "self._save_checkpoint(model, trial)",
        "_save_rng_state": "self._save_rng_state(output_dir)",
        "_set_signature_columns_if_needed": "self._set_signature_columns_if_needed()",
        "_signature_columns": "signature_columns = self._signature_columns",
        "args": "torch.save(self.args,",
        "enable_jit_checkpoint": "if self.args.enable_jit_checkpoint:",
        "hf_api": "return hf_api().upload_folder(",
        "model_accepts_loss_kwargs": "if self.model_accepts_loss_kwargs:",
        "push_to_hub": "if self.args.push_to_hub and not _internal_call:",
        "rotate_checkpoints": " rotate_checkpoints( output_dir=",
        "save_only_model": "if not self.args.save_only_model:",
        "sort_checkpoints": "= sort_checkpoints( output_dir=",
    },
    "transformers/configuration_utils.py": {"_attn_implementation": "def _attn_implementation(self)"},
    "transformers/generation/utils.py": {
        "_supports_default_dynamic_cache": "def _supports_default_dynamic_cache(cls",
        "generation_config": "self.generation_config.to_dict()",
    },
    "transformers/modeling_utils.py": {"is_fsdp_enabled": "if is_fsdp_enabled() and not is_local_dist_rank_0()"},
    "transformers/integrations/deepspeed.py": {
        "_hf_deepspeed_config_weak_ref": "return _hf_deepspeed_config_weak_ref().is_zero3()"
    },
    "transformers/integrations/integration_utils.py": {"setup": "self.setup(args, state, model, **kwargs)"},
    "trl/data_utils.py": {"_tokenize": "def _tokenize("},
    "trl/trainer/base_trainer.py": {
        "_BaseTrainer": "class _BaseTrainer(Trainer):",
        "_name": "trainer_name=self._name,",
        "_paper": 'paper_title=self._paper.get("title"),',
        "_tag_names": "self._tag_names",
        "hub_model_id": "hub_model_id=self.hub_model_id,",
        "output_dir": 'os.path.join(self.args.output_dir, "README.md")',
    },
    "trl/trainer/dpo_trainer.py": {
        "_compute_loss": "self._compute_loss(model, inputs, return_outputs)",
        "_precompute_engine": "model = self._precompute_engine",
        "_precompute_model_hash": "model_hash = self._precompute_model_hash",
        "_precompute_ref_logps": "self.train_dataset = self._precompute_ref_logps(",
        "compute_ref_log_probs": "self.compute_ref_log_probs(",
        "create_model_from_path": "self.ref_model = create_model_from_path(",
        "prepare_fsdp": "self.ref_model = prepare_fsdp(self.ref_model, self.accelerator)",
        "loss_types": "zip(self.loss_types, self.loss_weights",
        "loss_weights": "zip(self.loss_types, self.loss_weights",
        "precompute_ref_logps": "if self.precompute_ref_logps:",
        "ref_model": "self.ref_model is None",
    },
    "trl/trainer/kto_trainer.py": {"calculate_KL": "if self.calculate_KL:", "ref_logps": 'batch["ref_logps"]'},
    "trl/trainer/sft_trainer.py": {
        "_prepare_dataset": "self._prepare_dataset(",
        "chat_template_path": "if args.chat_template_path is not None:",
        "loss_type": "args.loss_type",
        "model_init_kwargs": "if args.model_init_kwargs is not None:",
    },
    "trl/trainer/utils.py": {"_CHUNKED_LOGPROB_CHUNK_SIZE": " _CHUNKED_LOGPROB_CHUNK_SIZE,"},
    "peft/peft_model.py": {
        "prepare_inputs_for_generation": "self.base_model.prepare_inputs_for_generation = self.prepare_inputs_for"
    },
    "torch/_inductor/mkldnn_ir.py": {"_linear_pointwise": "torch.ops.mkldnn._linear_pointwise.default"},
    "torch/nn/parallel/distributed.py": {
        "_ddp_params_and_buffers_to_ignore": "set(module._ddp_params_and_buffers_to_ignore)"
    },
    "deepspeed/runtime/zero/parameter_offload.py": {
        "pre_bwd_fn": 'if "pre_bwd_fn" not in module.__dict__',
        "post_bwd_fn": 'if "post_bwd_fn" not in module.__dict__',
    },
    "deepspeed/runtime/zero/partition_parameters.py": {"ds_tensor": "param.ds_tensor = partitioned_tensor"},
    "wandb/sdk/lib/gitlib.py": {"remote_url": "@property def remote_url(self)"},
    "wandb/sdk/lib/wbauth/__init__.py": {"read_netrc_auth": '"read_netrc_auth",'},
    "wandb/sdk/wandb_run.py": {"_console_raw_callback": 'lambda data: self._console_raw_callback("stdout", data)'},
    "wandb/sdk/wandb_settings.py": {"argv": "sys.argv[1:]"},
}
COVERED = {name for uses in CONTRACTS.values() for name in uses}


def is_private(name):
    return isinstance(name, str) and re.fullmatch(r"_[A-Za-z]\w*", name) is not None


def named_by(node):
    """As an attribute, a keyword, an import or a string."""
    field = {ast.Attribute: "attr", ast.keyword: "arg", ast.alias: "name", ast.Constant: "value"}.get(type(node))
    return field and getattr(node, field)


def defined_in(tree):
    return {node.name for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)}


@pytest.mark.parametrize("file", CONTRACTS)
def test_upstream_still_uses_each_name_as_we_need(file):
    package, _, inner = file.partition("/")
    source = " ".join((Path(find_spec(package).origin).parent / inner).read_text().split())
    assert {name: use for name, use in CONTRACTS[file].items() if use not in source} == {}


def test_every_private_name_and_swapped_attribute_has_a_contract():
    swaps = [node for node in IN_COMPAT if isinstance(node, ast.Call) and ast.unparse(node.func) == "swapped"]
    swapped = {keyword.arg for call in swaps for keyword in call.keywords if keyword.arg}
    private = set(filter(is_private, map(named_by, IN_COMPAT))) - OUR_OWN
    assert swapped and private and (swapped | private) - COVERED == set()


def test_nothing_outside_compat_swaps_or_uses_a_private_upstream_name():
    of_trainers = {*filter(is_private, [*dir(SFTTrainer), *dir(DPOTrainer)]), "_signature_columns", "ds_tensor"}

    def offends(path, node):
        if isinstance(node, ast.ImportFrom):
            foreign = not node.level and not node.module.startswith("trl_coverage")
            return any(each.name == "swapped" or (foreign and is_private(each.name)) for each in node.names)
        name = node.name if isinstance(node, ast.FunctionDef) else named_by(node)
        if path.parts[0] == "training" and isinstance(name, str) and name in of_trainers:
            return True
        is_anothers = isinstance(node, ast.Attribute) and ast.unparse(node.value) not in ("self", "cls", "super()")
        return is_anothers and is_private(name) and name not in OF_NAMED_TUPLES | defined_in(TREES[path])

    outside = ((path, node) for path, tree in TREES.items() if path.parts[0] != "compat" for node in ast.walk(tree))
    assert [f"{path}:{node.lineno}" for path, node in outside if offends(path, node)] == []
