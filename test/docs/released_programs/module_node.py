import torch
from node_models.ros.module_node import serve


class Mine(torch.nn.Module):  # or build yours, and load its weights
    def forward(self, ranges, target):
        speed = 0.3 * ranges[:, 36].clamp(max=1.0)  # the sector just left of straight ahead
        return torch.stack((speed, torch.atan2(target[:, 1], target[:, 0])), dim=1)


serve(Mine(), inputs=["ranges", "target"], beams=72, reach=4.0)
