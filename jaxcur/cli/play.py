"""Runs a trained agent, and can write a table over an axis or a video."""

from pathlib import Path

from absl import flags

import jaxcur
from jaxcur.cli import common
from jaxcur.errors import InputError, located

ARGUMENT, COUNT = "FOLDER_OR_POLICY", 1


def define(options: flags.FlagValues) -> None:
    flags.DEFINE_integer("episodes", 20, "The episodes in each task.", flag_values=options)
    text = "A file or an id whose final task is played. By default the folder's own."
    flags.DEFINE_string("experiment", None, text, options)
    text = "NAME plays each of that axis's values, and NAME=[1,2,3] these values of any key."
    flags.DEFINE_string("axis", None, text, options)
    flags.DEFINE_string("table", None, "A CSV file with a row for each task.", options)
    text = "A file that ends in .mp4 or .gif, for the first episode of each task."
    flags.DEFINE_string("video", None, text, options)
    text = "Takes the most likely action. By default, as in evaluation."
    flags.DEFINE_boolean("deterministic", None, text, options)
    flags.DEFINE_integer("seed", 0, "For the episodes and the actions.", flag_values=options)
    text = "Runs the code that the folder names, though you have not trained it."
    flags.DEFINE_boolean("trust", False, text, options)
    common.define(options, "set", "json")


def run(options: flags.FlagValues, arguments: list[str]) -> None:
    from jaxcur.experiments.loading import parsed_overrides
    from jaxcur.training.folder import hide_untrusted_modules

    axis, values = options.axis, None
    if axis and "=" in axis:
        with located("--axis"):
            ((axis, values),) = parsed_overrides([axis]).items()
            if not (isinstance(values, list) and values):
                raise InputError(f"the values should be a list, as in {axis}=[1,2,3]")
    common.prepare(Path(options.experiment or "").parent)
    if not (options.trust or options.experiment):
        hide_untrusted_modules(Path(arguments[0]))
    with common.results_only():
        played = jaxcur.play(
            arguments[0],
            options.experiment,
            episodes=options.episodes,
            overrides=common.overrides(options),
            axis=axis,
            values=values,
            video=options.video,
            seed=options.seed,
            deterministic=options.deterministic,
            trust=options.trust,
        )
    if options.json:
        common.print_json({"outcomes": [each._asdict() for each in played.outcomes]})
    else:
        print(played, *[f"\nThe video is {options.video}"] * bool(options.video), sep="\n")
    if options.table:
        played.to_csv(options.table)
