"""`trl-coverage export`: a whole model that plain transformers loads and vLLM serves. See docs/how-to/cure.md."""
