"""Events that a mismodelling changes by more than a factor on their weights."""
