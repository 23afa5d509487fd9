# shellcheck shell=sh

choose_nvidia() {
    # Where nvidia-smi cannot tell, the CUDA runtime has the last word.
    if ! listed=$(nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null </dev/null)
    then
        if [ -e /dev/nvidiactl ]; then served=yes; fi
        return 0
    fi
    position=0 working='' lacking=''
    for capability in $listed; do
        if has "$refused_nvidia" "$capability"; then
            lacking="$lacking sm_${capability%.*}${capability#*.}"
        else
            working=$working,$position
        fi
        position=$((position + 1))
    done
    case ${CUDA_VISIBLE_DEVICES-all} in '' | -1) working=hidden lacking='' ;; esac
    if [ -n "$lacking" ] && [ -z "$working" ]; then
        refuse binary-missing-arch "this bundle has no code for$lacking." \
            "Build the program for this GPU and package it again."
        return
    fi
    # CUDA numbers GPUs by a measure of its own, so a list of the user's cannot be narrowed.
    if [ -n "$lacking" ] && [ -z "${CUDA_VISIBLE_DEVICES+set}" ]; then
        if [ -n "$names_gpus" ]; then
            refuse devices-renumbered "hiding$lacking would change the GPUs that the options name." \
                "Choose the GPUs with CUDA_VISIBLE_DEVICES."
            return
        fi
        say "binary-missing-arch: this bundle has no code for$lacking, which is left out."
        set_variable CUDA_DEVICE_ORDER PCI_BUS_ID
        set_variable CUDA_VISIBLE_DEVICES "${working#,}"
        # HIP would take that list for its own.
        if [ -n "$served" ]; then set_variable HIP_VISIBLE_DEVICES "$hip_list"; fi
    fi
    if [ -n "$working" ]; then served=yes; fi
}
