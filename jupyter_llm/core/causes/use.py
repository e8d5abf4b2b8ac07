"""Causes in how the package is called."""

from .cause import Cause

CAUSES = {
    "invalid-argument": Cause("error", "An argument is not valid.", "Correct it."),
    "no-model-loaded": Cause(
        "error",
        "No model is loaded in this kernel.",
        "Run `%llm_load` for the default model, or `%llm_load PATH` or `%llm_load owner/repo:QUANT`.",
    ),
    "image-unreadable": Cause("error", "The image cannot be read.", "Save it again as a PNG or JPEG file."),
    "projector-unusable": Cause(
        "error",
        "The projector, which lets a model see images, cannot be used with this model.",
        "Name the `mmproj` file that was published with the model, using `--projector`.",
    ),
    "images-reduced": Cause(
        "info",
        "Images are scaled down further than the model needs, to save time and memory.",
        "To read fine print, raise `--image-tokens`.",
    ),
    "adapter-unusable": Cause(
        "error",
        "The adapter cannot be applied to this model.",
        "Load the base model that it was trained on, or merge it into the weights and load those.",
    ),
    "draft-unusable": Cause(
        "error",
        "The draft cannot guess for this model.",
        "Name a much smaller model of the same family, or leave out `draft`.",
    ),
    "unsupported": Cause("error", "This model cannot do that.", "Use another model."),
    "internal-error": Cause("error", "jupyter-llm met an error of its own.", "Please report it."),
}
