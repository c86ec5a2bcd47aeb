/* The speeds and delays that a prediction rests on, and where each came from. */
#ifndef BW_TOOLS_PREDICT_FIGURES_H
#define BW_TOOLS_PREDICT_FIGURES_H

/* Within these every time stays finite. */
#define BW_SLOWEST 1e-6
#define BW_FIGURE_MAX 1e6

enum bw_figure_kind {
    BW_NIC_GBIT,
    BW_SWITCH_GB,
    BW_LINK_GB,
    BW_PCIE_GB,
    BW_COPY_GB,
    BW_NETWORK_US, /* the speeds are before this, and the delays from here on */
    BW_MESSAGE_US,
    BW_LOCAL_US,
    BW_CHUNK_US,
    BW_FETCH_US,
    BW_LAUNCH_US,
    BW_FIGURE_KINDS,
};

/* Where like links differ, a figure reports the one whose source comes last here. */
enum bw_source {
    BW_NOT_NEEDED,
    BW_FROM_FILE,
    BW_ASSUMED,
    BW_FROM_OPTION,
};

struct bw_figure {
    double value;
    enum bw_source source;
};

/* The option's value if there is one; else the file's, unless that is 0; else the assumed one. */
static inline double bw_figure_take(struct bw_figure *figure, double in_file, double assumed)
{
    if (figure->source == BW_FROM_OPTION)
        return figure->value;
    struct bw_figure taken = in_file > 0 ? (struct bw_figure){in_file, BW_FROM_FILE}
                                         : (struct bw_figure){assumed, BW_ASSUMED};
    if (taken.source > figure->source ||
        (taken.source == figure->source && taken.value < figure->value))
        *figure = taken;
    return taken.value;
}

#endif
