"""A DistDGL job on two machines, for the tests and the benchmark of `rankcall.dgl.install`."""
