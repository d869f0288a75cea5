"""The RL advocate: a DQN that searches a hypothesis's parameters without gradients."""
