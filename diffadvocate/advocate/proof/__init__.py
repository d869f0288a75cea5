"""The limit as the cost of a certificate.

The modules here add up that cost, and are all that has to be trusted. Those in `search` only look
for a cheap certificate.
"""
