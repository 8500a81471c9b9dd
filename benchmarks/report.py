"""The results as a Markdown table and as a chart."""


def fastest_peer(cell):
    name = min(cell["peers"], key=lambda peer: cell["results"][peer]["seconds"])
    return name, cell["results"][name]


def speedup(cell):
    return fastest_peer(cell)[1]["seconds"] / cell["results"]["dataraft"]["seconds"]


def peer_table(cells):
    lines = [
        "| Job | DataRaft | Fastest peer | Ratio | Target | Peak MB, ours / peer's | Peer to a bare Parquet file |",
        "|---" * 7 + "|",
    ]
    for name, cell in cells.items():
        ours, (peer, theirs), bare = (
            cell["results"]["dataraft"],
            fastest_peer(cell),
            cell["results"].get("pandera to Parquet"),
        )
        ratio = f"{speedup(cell):.1f}x" + " (short)" * (speedup(cell) < cell["target"])
        row = [name, _seconds(ours), f"{_seconds(theirs)} {peer}", ratio, f"{cell['target']}x"]
        row += [f"{ours['megabytes']:,.0f} / {theirs['megabytes']:,.0f}", _seconds(bare) if bare else ""]
        lines.append(f"| {' | '.join(row)} |")
    return "\n".join(lines) + "\n"


def chart(cells, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 1 + 0.26 * len(cells)), layout="constrained")
    axes, names = figure.subplots(), list(cells)
    ratios, targets = [speedup(cell) for cell in cells.values()], [cell["target"] for cell in cells.values()]
    colours = ["#2a7f62" if ratio >= target else "#d98e04" for ratio, target in zip(ratios, targets, strict=True)]
    axes.barh(names, ratios, color=colours)
    for name, ratio in zip(names, ratios, strict=True):
        axes.text(0.06, name, f"{ratio:.1f}x", va="center", color="white", fontsize=8, fontweight="bold")
    axes.scatter(targets, names, marker="|", color="black", label="target")
    axes.set(xlabel="Times as fast as the fastest peer", ylim=(len(names) - 0.4, -0.6))
    axes.tick_params(labelsize=8)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right", frameon=False)
    figure.savefig(path, dpi=110)


def _seconds(result):
    return f"{result['seconds']:.3g} s"
