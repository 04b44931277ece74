"""The built-in blocks, one a file, and all that a user's block needs. Importing a block registers it."""

from hpcnas.architecture.block import BLOCKS, Block, Footprint
from hpcnas.architecture.blocks.attention import Attention
from hpcnas.architecture.blocks.avg_pool import AvgPool
from hpcnas.architecture.blocks.batch_norm import BatchNorm
from hpcnas.architecture.blocks.branches import Branches
from hpcnas.architecture.blocks.chain import Chain
from hpcnas.architecture.blocks.conv import Conv
from hpcnas.architecture.blocks.conv_1d import Conv1d
from hpcnas.architecture.blocks.conv_bn import ConvBn
from hpcnas.architecture.blocks.dense import Dense
from hpcnas.architecture.blocks.dense_bn import DenseBn
from hpcnas.architecture.blocks.depthwise import Depthwise
from hpcnas.architecture.blocks.dropout import Dropout
from hpcnas.architecture.blocks.flatten import Flatten
from hpcnas.architecture.blocks.fold import Fold
from hpcnas.architecture.blocks.global_avg_pool import GlobalAvgPool
from hpcnas.architecture.blocks.inverted_bottleneck import InvertedBottleneck
from hpcnas.architecture.blocks.layer_norm import LayerNorm
from hpcnas.architecture.blocks.max_pool import MaxPool
from hpcnas.architecture.blocks.mixer import Mixer
from hpcnas.architecture.blocks.pool import Pool
from hpcnas.architecture.blocks.region_max import RegionMax
from hpcnas.architecture.blocks.residual import Residual
from hpcnas.architecture.blocks.resize import Resize
from hpcnas.architecture.blocks.resnet import ResNet
from hpcnas.architecture.blocks.reused import Reused
from hpcnas.architecture.blocks.shared import Shared
from hpcnas.architecture.blocks.skip import SkipConnection
from hpcnas.architecture.blocks.squeeze_excite import SqueezeExcite
from hpcnas.architecture.blocks.vit import VisionTransformer
from hpcnas.architecture.genes import gene
from hpcnas.architecture.geometry import feature_map
from hpcnas.architecture.user_blocks import import_modules, modules_of, require, user_blocks, user_modules

__all__ = [
    "BLOCKS",
    "Attention",
    "AvgPool",
    "BatchNorm",
    "Block",
    "Branches",
    "Chain",
    "Conv",
    "Conv1d",
    "ConvBn",
    "Dense",
    "DenseBn",
    "Depthwise",
    "Dropout",
    "Flatten",
    "Fold",
    "Footprint",
    "GlobalAvgPool",
    "InvertedBottleneck",
    "LayerNorm",
    "MaxPool",
    "Mixer",
    "Pool",
    "RegionMax",
    "ResNet",
    "Residual",
    "Resize",
    "Reused",
    "Shared",
    "SkipConnection",
    "SqueezeExcite",
    "VisionTransformer",
    "feature_map",
    "gene",
    "import_modules",
    "modules_of",
    "require",
    "user_blocks",
    "user_modules",
]
