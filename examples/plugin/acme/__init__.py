"""A package as a third party would write it: it imports only `nori_bus` and `nori_bus.sdk`."""
