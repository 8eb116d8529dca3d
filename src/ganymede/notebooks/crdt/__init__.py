"""Documents that clients share through Yjs. Only this package imports pycrdt."""
