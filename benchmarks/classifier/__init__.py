"""One family of classifiers, written once in each library. Each file starts from the same `Network`."""
