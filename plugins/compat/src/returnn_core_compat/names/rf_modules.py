"""The module below `returnn.frontend` in which RETURNN defines each class and function of `rf`."""

# The members of `rf` itself.
MEMBERS = {
    "_backend": "is_executing_eagerly select_backend select_backend_torch",
    "_packed_backend": "is_packed pack",
    "array_": """
        cast concat concat_features copy cum_concat_step expand_dim expand_dims gather masked_scatter masked_select
        merge_dims one_hot pack_padded pad pad_packed repeat reshape reverse_sequence scatter scatter_argmax
        scatter_logmeanexp scatter_logsumexp scatter_mean search_sorted sequence_mask shift_left shift_right slice sort
        sparse_to_dense split split_dims squeeze stack top_p_mask unstack where window
    """,
    "attention": """
        CausalSelfAttention CausalSelfAttentionState CrossAttention LearnedRelativePositionalEncoding
        RelPosCausalSelfAttention RelPosSelfAttention RotaryPosCausalSelfAttention RotaryPosSelfAttention SelfAttention
        SelfAttentionBase dot_attention relative_positional_encoding sinusoidal_positional_encoding
    """,
    "build_from_dict": "build_dict build_from_dict",
    "cond": "cond",
    "const": "constant full ones ones_like zeros zeros_like",
    "container": "ModuleList ParameterList Sequential",
    "conv": """
        Conv1d Conv2d Conv3d TransposedConv1d conv make_conv_out_spatial_dims max_pool max_pool1d pool pool1d pool2d
    """,
    "device": "copy_to_device get_default_device get_default_dim_size_device set_default_device set_default_device_ctx",
    "dims": """
        dim_match_priority_when_needed last_frame_position_of_dim num_elements_of_shape range_over_dim
        range_over_dim_strided range_over_merged_dims replace_dim replace_dim_v2 set_sparse_dim
    """,
    "dropout": "dropout dropout_broadcast_default",
    "dtype": "get_default_array_index_dtype get_default_float_dtype get_default_int_dtype set_default_float_dtype_ctx",
    "gradient": "gradient scaled_gradient scaled_gradient_ext set_requires_gradient stop_gradient",
    "label_smoothing": "label_smoothed_log_prob_gradient label_smoothing",
    "linear": "Embedding Linear",
    "loop": "scan while_loop",
    "loss": """
        cross_entropy ctc_best_path ctc_durations_from_path ctc_greedy_decode ctc_loss
        ctc_no_label_loop_blank_durations_from_path edit_distance
    """,
    "math_": """
        abs ceil ceil_divide clip_by_value combine combine_bc compare compare_bc cos cumsum elu equal exp expm1 floor
        gating gelu identity is_finite is_infinite is_neg_infinite lerp log log1p log_add_exp log_sigmoid log_softmax
        logical_and logical_not logical_or maximum minimum neg not_equal opt_logical_and pow reciprocal relu
        relu_square round rsqrt safe_log selu sigmoid silu sin softmax sqrt square squared_difference tanh
    """,
    "matmul": "matmul",
    "module": "Functional Module",
    "normalization": "BatchNorm GroupNorm GroupNormSpatial LayerNorm RMSNorm moments normalize",
    "parameter": "Parameter set_parameter_copy_behavior_ctx",
    "parametrizations": "weight_dropout weight_noise",
    "parametrize": "is_parametrized register_parametrization remove_parametrization",
    "piecewise_linear": "PiecewiseLinear",
    "rand": "random random_choice_with_replacement random_normal random_uniform set_random_seed",
    "rec": "LSTM LstmState ZoneoutLSTM",
    "reduce": """
        RunningMean reduce reduce_all reduce_any reduce_argmax reduce_argmin reduce_logmeanexp reduce_logsumexp
        reduce_max reduce_mean reduce_min reduce_out top_k
    """,
    "run_ctx": "Loss RunCtx init_forward_step_run_ctx init_train_step_run_ctx",
    "signal": "stft",
    "state": "State",
    "stepwise_scheduler": "PiecewiseLinearStepwiseScheduler",
}

# The submodules that the frontend plugin has under the same path.
SUBMODULES = {
    "audio.mel": "log_mel_filterbank_from_raw mel_filterbank",
    "audio.specaugment": "random_mask specaugment",
    "decoder.transformer": "FeedForward FeedForwardGated TransformerDecoder TransformerDecoderLayer make_norm",
    "encoder.base": "IEncoder ISeqDownsamplingEncoder ISeqFramewiseEncoder",
    "encoder.conformer": """
        ConformerConvBlock ConformerConvSubsample ConformerEncoder ConformerEncoderLayer
        ConformerPositionwiseFeedForward conv_norm_use_mask_default make_ff
    """,
    "encoder.conformer_v2": "ConformerEncoderV2 ConformerFrontend",
    "encoder.e_branchformer": "EBranchformerLayer FeedForwardConvGated Merge",
    "encoder.transformer": "TransformerEncoder TransformerEncoderLayer",
    "init": "Glorot He HeUniform Normal ParamInit VarianceScaling",
    "nested": "gather_nested mask_nested masked_scatter_nested masked_select_nested where_nested",
    "tensor_array": "TensorArray",
}
