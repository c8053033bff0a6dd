from jaxcur.plotting import log_counts, panels


def test_a_logarithmic_axis_has_labels_in_plain_text():
    figure, (axes,) = panels(1, 1, (4, 3))
    axes.plot([1800, 6000])
    log_counts(axes)
    figure.draw_without_rendering()
    labels = {label.get_text() for label in axes.get_yticklabels(which="both")}
    assert {"2k", "5k"} <= labels
    assert not any("$" in label for label in labels)
