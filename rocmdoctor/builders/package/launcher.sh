# shellcheck shell=sh
# The choosing runs in a subshell, so its variables cannot overwrite the user's. What it prints
# is run here, and holds only names and numbers that this script made.

say() { printf '%s: %s\n' "$name" "$*" >&2; }
set_variable() { printf "export %s='%s'\n" "$1" "$2"; }
has() { case " $1 " in *" $2 "*) return 0 ;; esac; return 1; }

# Takes a finding's id, the reason and the fix.
refuse() {
    [ -n "$reason" ] || reason="$1: $2" fix=$3
    return 1
}

read_arguments() {
    only_asks='' names_gpus=${LLAMA_ARG_MAIN_GPU-}${LLAMA_ARG_TENSOR_SPLIT-}
    layers=${LLAMA_ARG_N_GPU_LAYERS-} devices=${LLAMA_ARG_DEVICE-} option=''
    for word do
        case $option in
        # llama-bench tries every value that it is given; the others keep the last.
        -ngl | --gpu[-_]layers | --n[-_]gpu[-_]layers)
            case $name:${layers:-0} in llama-bench:[!0]*) ;; *) layers=$word ;; esac
            ;;
        -dev | --device)
            case $name:${devices:-none} in llama-bench:[!n]*) ;; *) devices=$word ;; esac
            ;;
        -mg | --main[-_]gpu | -ts | --tensor[-_]split) names_gpus=yes ;;
        -p | --prompt | -sys | --system-prompt | -r | --reverse-prompt | --in-prefix | --in-suffix) ;;
        *)
            case $word in -h | --help | --usage | --version | --list[-_]devices) only_asks=yes ;; esac
            option=$word
            continue
            ;;
        esac
        option=''
    done
    case $devices in '' | none | auto) ;; *) names_gpus=yes ;; esac
}

# With an older glibc, ggml skips the GPU's plugin in silence.
check_glibc() {
    [ -n "$glibc" ] && found=$(getconf GNU_LIBC_VERSION 2>/dev/null) || return 0
    minor=${found#glibc 2.}
    minor=${minor%%.*}
    case $minor in '' | *[!0-9]*) return 0 ;; esac
    [ "$minor" -ge "${glibc#2.}" ] || refuse library-not-found \
        "this bundle needs glibc $glibc, and this machine has 2.$minor." \
        "Use the bundle's Containerfile, or make the bundle on an older system."
}

# Each choose_VENDOR fails with a reason, or sets `served` where the vendor's GPUs need no more.
choose_gpus() {
    served='' failed=''
    for vendor in $vendors; do
        "choose_$vendor" || failed="$failed $vendor"
    done
    if [ -z "$served$failed$has_other_backend" ] && [ -n "$vendors" ]; then
        check_other_vendor || failed=$vendors
    fi
    [ -n "$failed" ] || return 0
    [ -n "$served$only_asks$has_other_backend" ] || [ "$layers" = 0 ] || [ "$devices" = none ] ||
        return 1
    [ -z "$only_asks" ] || return 0
    # Even with -ngl 0, llama.cpp sends long prompts to any GPU that it sees.
    say "$reason Those GPUs are left out."
    if has "$failed" amd; then set_variable HIP_VISIBLE_DEVICES -1; fi
    if has "$failed" nvidia; then set_variable CUDA_VISIBLE_DEVICES -1; fi
    if [ "$failed" = ' nvidia' ] && [ -n "$served" ]; then
        set_variable HIP_VISIBLE_DEVICES "$hip_list"
    fi
}

check_other_vendor() {
    if [ "$vendors" = amd ] && [ -e /dev/nvidiactl ]; then
        refuse binary-missing-arch "this bundle is for AMD's GPUs, and this machine has NVIDIA's." \
            "Make a bundle of a CUDA build."
    elif [ "$vendors" = nvidia ] && [ -e /dev/kfd ]; then
        refuse binary-missing-arch "this bundle is for NVIDIA's GPUs, and this machine has AMD's." \
            "Make a bundle of a HIP build."
    fi
}

decide() {
    set -f
    bundle_facts
    read_arguments "$@"
    reason='' fix=''
    check_glibc && choose_gpus && return
    say "$reason"
    say "$fix ROCMDOCTOR_FORCE=1 starts it all the same."
    return 1
}

case $0 in /*) rocmdoctor_root=$0 ;; *) rocmdoctor_root=$PWD/$0 ;; esac
if [ -L "$rocmdoctor_root" ] && ! rocmdoctor_root=$(readlink -f "$rocmdoctor_root"); then
    echo "Without readlink, start this program by its real path and not through a link." >&2
    exit 125
fi
rocmdoctor_root=${rocmdoctor_root%/*}/..

if [ "${ROCMDOCTOR_FORCE:-0}" = 0 ]; then
    rocmdoctor_changes=$(decide "$@") || exit 125
    eval "$rocmdoctor_changes"
fi
export LD_LIBRARY_PATH="$rocmdoctor_libraries${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
if [ -n "$rocmdoctor_tensile" ]; then
    export ROCBLAS_TENSILE_LIBPATH="$rocmdoctor_root/$rocmdoctor_tensile"
fi
exec "$rocmdoctor_root/$rocmdoctor_program" "$@"
