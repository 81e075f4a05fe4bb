"""The measurements that `jaxmargin bench` makes."""
