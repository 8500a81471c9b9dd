"""The results as a Markdown table and as a chart."""


def fastest_peer(cell):
    name = min(cell["peers"], key=lambda peer: cell["results"][peer]["seconds"])
    return name, cell["results"][name]


def speedup(cell):
    return fastest_peer(cell)[1]["seconds"] / cell["results"]["dataraft"]["seconds"]


def peer_table(cells):
    lines = [
        "| Job | DataRaft | Fastest peer | Ratio | Target | Against pandera | Peak MB, ours / pandera's |",
        "|---" * 7 + "|",
    ]
    for name, cell in cells.items():
        ours, (peer, theirs), pandera = (
            cell["results"]["dataraft"],
            fastest_peer(cell),
            cell["results"][cell["peers"][0]],
        )
        ratio = f"{speedup(cell):.1f}x" + " (short)" * (speedup(cell) < cell["target"])
        row = [name, _seconds(ours["seconds"]), f"{_seconds(theirs['seconds'])} {peer}", ratio, f"{cell['target']}x"]
        row += [
            f"{pandera['seconds'] / ours['seconds']:.1f}x",
            f"{ours['megabytes']:,.0f} / {pandera['megabytes']:,.0f}",
        ]
        lines.append(f"| {' | '.join(row)} |")
    return "\n".join(lines) + "\n"


def path_table(paths):
    lines = ["| Job | DataRaft | Ratio | On `events` | On 10,000 rows | Command | Dagster |", "|---" * 7 + "|"]
    for name, found in paths.items():
        row = [
            name,
            _seconds(found["sales"]["dataraft"]),
            *(_ratios(found[table]) for table in ("sales", "events", "small")),
        ]
        lines.append(f"| {' | '.join([*row, _seconds(found['command']), _seconds(found['dagster'])])} |")
    return "\n".join(lines) + "\n"


def chart(cells, paths, file):
    from matplotlib.figure import Figure

    ratios = {name: speedup(cell) for name, cell in cells.items()}
    for name, found in paths.items():
        ours, *peers = found["sales"].values()
        ratios[name] = min(peers) / ours
    figure = Figure(figsize=(9, 1 + 0.22 * len(ratios)), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(
        list(ratios), list(ratios.values()), color=["#2a7f62" if r >= 1 else "#d98e04" for r in ratios.values()]
    )
    axes.bar_label(bars, fmt="%.1fx", padding=3, fontsize=8)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xlabel="Times as fast as the fastest peer", ylim=(len(ratios) - 0.4, -0.6))
    axes.tick_params(labelsize=8)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(file, dpi=110)


def _ratios(seconds):
    peers = {who: time / seconds["dataraft"] for who, time in seconds.items() if who != "dataraft"}
    return ", ".join(f"{ratio:.1f}x" + " dlt" * (who == "dlt") for who, ratio in peers.items())


def _seconds(seconds):
    return f"{seconds:.2g} s" if seconds else ""
