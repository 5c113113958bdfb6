"""What the model card cites for each loss."""

from trl_coverage.compat.stock_trainer import credit_method
from trl_coverage.compat.trainers import Trainer


def _cited(key: str, title: str, authors: str, year: int, arxiv_id: str) -> dict[str, str]:
    fields = {"title": f"{{{title}}}", "author": authors, "year": year, "eprint": arxiv_id, "archivePrefix": "arXiv"}
    body = "".join(f"    {name} = {{{value}}},\n" for name, value in fields.items())
    return {"title": title, "id": arxiv_id, "citation": f"@misc{{{key},\n{body}}}"}


_COVERAGE = _cited(
    "verine2025diversity",
    "Improving Diversity in Language Models: When Temperature Fails, Change the Loss",
    "Alexandre Verine and Florian {Le Bronnec} and Kunhao Zheng and Alexandre Allauzen and Yann Chevaleyre "
    "and Benjamin Negrevergne",
    2025,
    "2508.09654",
)
_TRUNCATION = _cited(
    "kang2020truncation",
    "Improved Natural Language Generation via Loss Truncation",
    "Daniel Kang and Tatsunori B. Hashimoto",
    2020,
    "2004.14589",
)
_TAILR = _cited(
    "ji2023tailoring",
    "Tailoring Language Generation Models under Total Variation Distance",
    "Haozhe Ji and Pei Ke and Zhipeng Hu and Rongsheng Zhang and Minlie Huang",
    2023,
    "2302.13344",
)
_DFT = _cited(
    "wu2025generalization",
    "On the Generalization of SFT: A Reinforcement Learning Perspective with Reward Rectification",
    "Yongliang Wu and Yizhou Zhou and others",
    2025,
    "2508.05629",
)
_GEM = _cited(
    "li2025preserving",
    "Preserving Diversity in Supervised Fine-Tuning of Large Language Models",
    "Ziniu Li and Congliang Chen and Tian Xu and Zeyu Qin and Jiancong Xiao and Zhi-Quan Luo and Ruoyu Sun",
    2025,
    "2408.16673",
)
_CAL_DPO = _cited(
    "xiao2024caldpo",
    "Cal-DPO: Calibrated Direct Preference Optimization for Language Model Alignment",
    "Teng Xiao and Yige Yuan and Huaisheng Zhu and Mingxiao Li and Vasant G. Honavar",
    2024,
    "2412.14516",
)

_METHODS = {
    "truncr": ("TruncR", _COVERAGE),
    "c_div": ("c-Div", _COVERAGE),
    "lambda_pr": ("lambda-PR", _COVERAGE),
    "gem": ("GEM", _GEM),
    "branch_gem": ("GEM at branches, a variant by trl-coverage", _GEM),
    "gold": ("simplified GOLD", _COVERAGE),
    "trunc": ("Trunc", _TRUNCATION),
    "tailr": ("TaiLr", _TAILR),
    "dft": ("DFT", _DFT),
    "cal_dpo": ("Cal-DPO", _CAL_DPO),
    "cal_ipo": ("Cal-IPO", _CAL_DPO),
    "cal_slic": ("Cal-SLiC", _CAL_DPO),
}


def cite(trainer: Trainer, loss_type: str) -> None:
    """A loss with no entry keeps TRL's card."""
    if loss_type in _METHODS:
        name, paper = _METHODS[loss_type]
        credit_method(trainer, name, loss_type, paper)
