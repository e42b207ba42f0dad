"""One space for each latency guideline of ShuffleNet V2 (Ma et al., 2018).

Every block has about the same MACs, whatever the decision. Their number varies, so that a
decision's effect can be told from that of cost.
"""

import nas
from nas import blocks


def stack(x, choose, classes, channels, block, *settings):
    x = blocks.conv_norm(x, "stem", channels, activation="relu")
    with x.scope("stage1"):
        for number in range(choose("blocks", range(8, 21))):
            x = block(x, f"block{number + 1}", *settings)
    with x.scope("head"):
        return blocks.pooled_classifier(x, classes)


@nas.block
def pair(x, inner, groups=1):
    y = blocks.conv_norm(x, "first", inner, groups=groups, activation="relu")
    return blocks.conv_norm(y, "second", x.channels, groups=groups, activation="relu")


@nas.block
def branches(x, count):
    each = (
        blocks.conv_norm(x, f"branch{number + 1}", x.channels // count, activation="relu")
        for number in range(count)
    )
    return blocks.conv_norm(blocks.concat([*each]), "merge", x.channels, activation="relu")


@nas.block
def bottleneck(x, relu, shortcut):
    y = blocks.conv_norm(x, "first", x.channels, activation="relu" if relu else None)
    y = blocks.conv_norm(y, "second", x.channels, activation="relu" if relu else None)
    return y + x if shortcut else y


@nas.space
def channel_ratio(x, choose, classes):
    """G1: equal numbers of input and output channels move the least memory."""
    root = int(choose("ratio", [1, 4, 16]) ** 0.5)
    return stack(x, choose, classes, 64 // root, pair, 64 * root)


@nas.space
def groups(x, choose, classes):
    """G2: many groups move more memory."""
    count = choose("groups", [1, 4, 16])
    channels = 64 * int(count**0.5)
    return stack(x, choose, classes, channels, pair, channels, count)


@nas.space
def fragments(x, choose, classes):
    """G3: many small layers are slower than a few large ones."""
    return stack(x, choose, classes, 64, branches, choose("branches", [1, 2, 4, 8]))


@nas.space
def elementwise(x, choose, classes):
    """G4: activations and sums are not free."""
    settings = choose("relu", [False, True]), choose("shortcut", [False, True])
    return stack(x, choose, classes, 64, bottleneck, *settings)
