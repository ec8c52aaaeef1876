"""UnifiedPPO: one policy for every limb, with advantage mixing and Regularized Online Adaptation."""
