# ruff: noqa: F403
"""Gathers the members of `rf`."""

from returnn_core_frontend._building import *
from returnn_core_frontend._context import *
from returnn_core_frontend._modules.containers import *
from returnn_core_frontend._modules.conv import *
from returnn_core_frontend._modules.linear import *
from returnn_core_frontend._modules.module import *
from returnn_core_frontend._modules.norms import *
from returnn_core_frontend._modules.parameter import *
from returnn_core_frontend._modules.recurrent import *
from returnn_core_frontend._ops.control import *
from returnn_core_frontend._ops.conv import *
from returnn_core_frontend._ops.creation import *
from returnn_core_frontend._ops.elementwise import *
from returnn_core_frontend._ops.indexing import *
from returnn_core_frontend._ops.joining import *
from returnn_core_frontend._ops.losses import *
from returnn_core_frontend._ops.packing import *
from returnn_core_frontend._ops.positions import *
from returnn_core_frontend._ops.random import *
from returnn_core_frontend._ops.reductions import *
from returnn_core_frontend._ops.regularisation import *
from returnn_core_frontend._ops.sequences import *
from returnn_core_frontend._ops.shapes import *
from returnn_core_frontend.attention import *
from returnn_core_frontend.state import *
