"""The built-in weak learner: decision stumps and trees, grown on histograms, with exact splits.

Start at `learner.TreeLearner`, which the algorithms call once a round. The files, in the order that a fit meets them:

    binning              turns the matrix into bin codes, once for the whole fit
    rows                 holds the rows' weights, and gives each thread its columns
    grower               grows one tree, by repeating the next three stages
    histogram            sums a node's rows by bin
    splitting            finds the node's best split, with `gains` and `category_splitting`
    partition            sends the node's rows to its children
    unseen_rows          finds every row's leaf, if the tree grew on a sample
    reweight             updates the weights, and carries the root's histogram over to the next round
    forest               holds the finished trees; `term_trees` writes an additive model's terms as trees
    predictor            predicts, with `predictor_kernels`

`structs` defines the data that the kernels share, and its docstring explains the words that they all use.
"""
