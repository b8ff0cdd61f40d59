"""The trainers' commands. They import torch only when they run."""
