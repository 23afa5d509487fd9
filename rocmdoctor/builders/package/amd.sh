# shellcheck shell=sh
# A GPU is one word, NODE:TARGET:SRAMECC:KIND:UUID. NODE counts CPUs, but no GPU that is withheld.

read_gpu() {
    node=${1%%:*} uuid=${1##*:} kind=${1%:*} target=${1#*:}
    kind=${kind##*:} chip=${target%:*:*} target=${target%%:*}
}

read_kfd() {
    topology=/sys/class/kfd/kfd/topology/nodes number=0 nodes=0 opened='' absent='' denied=''
    while [ -d "$topology/$number" ]; do
        simds='' cores=0 version=0 device=0 minor=0 capability=0 unique=0
        { while read -r key value; do
            case $value in '' | *[!0-9]*) continue ;; esac
            case $key in
            simd_count) simds=$value ;;
            cpu_cores_count) cores=$value ;;
            gfx_target_version) version=$value ;;
            device_id) device=$value ;;
            drm_render_minor) minor=$value ;;
            capability) capability=$value ;;
            unique_id) unique=$value ;;
            esac
        done <"$topology/$number/properties"; } 2>/dev/null
        number=$((number + 1)) render=/dev/dri/renderD$minor
        if [ -z "$simds" ]; then
            continue # A device cgroup withholds it.
        elif [ "$simds" != 0 ]; then
            [ -e "$render" ] || { absent=$render && continue; }
            [ -r "$render" ] && [ -w "$render" ] || denied=$render
            add_gpu
        fi
        nodes=$((nodes + 1))
    done
}

add_gpu() {
    target=$(printf 'gfx%d%x%x' $((version / 10000)) $((version / 100 % 100)) $((version % 100)))
    kind=discrete uuid=GPU-XX
    if has "$integrated" "$target" || has "$integrated" "$target/$device" || [ "$cores" != 0 ]; then
        kind=integrated
    fi
    [ "$unique" = 0 ] || uuid=$(printf 'GPU-%016x' "$unique")
    opened="$opened $nodes:$target:$((capability >> 26 & 1)):$kind:$uuid"
}

# Sets `gpu` to the one at position $1 among the others, or fails.
gpu_at() {
    [ "${#1}" -lt 6 ] && [ $(($1 + 1)) -lt $# ] || return 1
    shift $(($1 + 1))
    gpu=$1
}

# Sets `matches` to the GPUs among $2 whose UUID fits the pattern $1.
match_uuid() {
    matches=''
    for gpu in $2; do
        # shellcheck disable=SC2254  # It is a pattern.
        case ${gpu##*:} in $1) matches="$matches $gpu" ;; esac
    done
}

lower_case() {
    rest=$1 lower=''
    while [ -n "$rest" ]; do
        letter=${rest%"${rest#?}"} rest=${rest#?}
        case $letter in A) letter=a ;; B) letter=b ;; C) letter=c ;; D) letter=d ;;
        E) letter=e ;; F) letter=f ;; esac
        lower=$lower$letter
    done
}

# Both lists end at their first entry that names no GPU.
# shellcheck disable=SC2086  # One word for each GPU.
apply_rocr_filter() {
    selected=$opened
    [ -n "${ROCR_VISIBLE_DEVICES+set}" ] || return 0
    selected='' entries=${ROCR_VISIBLE_DEVICES:+${ROCR_VISIBLE_DEVICES%,},}
    for _gpu in $opened; do
        [ -n "$entries" ] || break
        entry=${entries%%,*} entries=${entries#*,}
        set -- $entry
        [ $# != 0 ] || return 1 # An empty entry fails the whole runtime.
        [ $# = 1 ] || break
        case ${1#+} in
        [Gg][Pp][Uu]-*[!0-9A-Fa-f]*) break ;;
        [Gg][Pp][Uu]-?*)
            lower_case "${1#*-}"
            match_uuid "GPU-$lower*" "$opened"
            set -- $matches
            [ $# = 1 ] && gpu=$1 || break
            ;;
        0[Xx] | 0[Xx]*[!0-9A-Fa-f]*) break ;;
        0[Xx]*) gpu_at "$1" $opened || break ;;
        '' | *[!0-9]* | 0*[89]*) break ;;
        *) gpu_at "$1" $opened || break ;;
        esac
        has "$selected" "$gpu" && break
        selected="$selected $gpu"
    done
    return 0
}

# shellcheck disable=SC2086
apply_hip_filter() {
    passed=$known
    [ -n "${HIP_VISIBLE_DEVICES+set}${CUDA_VISIBLE_DEVICES+set}" ] || return 0
    passed='' entries=${HIP_VISIBLE_DEVICES-$CUDA_VISIBLE_DEVICES}
    case $entries in \"*\") entries=${entries#?} && entries=${entries%?} ;; esac
    entries=$entries,
    while [ -n "$entries" ]; do
        entry=${entries%%,*} entries=${entries#*,}
        case $entry in
        GPU-*[!0-9a-fX]*) break ;;
        GPU-*) match_uuid "$entry*" "$known" && gpu_at 0 $matches || break ;;
        '' | *[!0-9]* | 0?*) break ;;
        *) gpu_at "$entry" $known || break ;;
        esac
        has "$passed" "$gpu" || passed="$passed $gpu"
    done
}

# The runtime drops a chip that it does not know, unless it is among $1 and so has an override.
list_known() {
    known=''
    for gpu in $selected; do
        read_gpu "$gpu"
        if has "$1" "$gpu" ||
            { has "${all_chips:-$target}" "$target" && ! has "$unknown_to_runtime" "$target"; }; then
            known="$known $gpu"
        fi
    done
}

# Sets `wanted`: what the user's filters let through, less the iGPUs beside a discrete GPU.
find_wanted() {
    case ${HSA_OVERRIDE_GFX_VERSION-} in
    [0-9]*.[0-9]*.[0-9]*) list_known "$selected" ;;
    *) list_known '' ;;
    esac
    apply_hip_filter
    permitted=$passed wanted=''
    [ -n "${HIP_VISIBLE_DEVICES+set}${CUDA_VISIBLE_DEVICES+set}" ] || permitted=$selected
    for gpu in $permitted; do
        case $gpu in *:discrete:*) wanted="$wanted $gpu" ;; esac
    done
    wanted=${wanted:-$permitted}
}

# Sets `chosen` to the wanted GPUs whose claim is $1: a target, `own`, or if empty any.
choose_for() {
    chosen='' lacking='' count=0
    for gpu in $wanted; do
        read_gpu "$gpu"
        if [ "$1" = own ]; then required=$target; else required=$1; fi
        if look_up "$chip" && [ "$claim" = "${required:-$claim}" ]; then
            chosen="$chosen $gpu" count=$((count + 1))
        else
            has "$lacking" "$target" || lacking="$lacking $target"
        fi
    done
}

# An older runtime takes one override for all GPUs, or none: keep the most GPUs.
choose_shared_claim() {
    best=own most=0
    for candidate in own $wanted; do
        if [ "$candidate" != own ]; then
            read_gpu "$candidate"
            look_up "$chip" && candidate=$claim || continue
        fi
        choose_for "$candidate"
        [ "$count" -le "$most" ] || best=$candidate most=$count
    done
    choose_for "$best"
}

set_overrides() {
    unset_names=HSA_OVERRIDE_GFX_VERSION overridden='' replaced=${HSA_OVERRIDE_GFX_VERSION+yes}
    while [ "$nodes" -gt 0 ]; do
        nodes=$((nodes - 1))
        unset_names="$unset_names HSA_OVERRIDE_GFX_VERSION_$nodes"
    done
    echo "unset $unset_names"
    for gpu in $chosen; do
        read_gpu "$gpu"
        look_up "$chip"
        [ "$override" != "${HSA_OVERRIDE_GFX_VERSION-}" ] || replaced=''
        [ -z "$xnack" ] || set_variable HSA_XNACK "$xnack"
        # HIP gives a target's code to only one of two GPUs that differ in SRAM ECC.
        case $chip$chosen in "$target:0 "*":$target:1:"*) set_variable HSA_ENABLE_SRAMECC 1 ;; esac
        [ "$claim" != "$target" ] || continue
        if [ -n "$per_node_overrides" ] && [ "$opened" != " $gpu" ]; then
            set_variable "HSA_OVERRIDE_GFX_VERSION_$node" "$override"
            overridden="$overridden $gpu"
        else
            set_variable HSA_OVERRIDE_GFX_VERSION "$override"
            overridden=$selected
        fi
        [ "$soundness" = safe ] ||
            say "override-unproven: $target runs as $claim, which is rated $soundness, not safe."
    done
    [ -z "$replaced" ] ||
        say "override-wrong: your HSA_OVERRIDE_GFX_VERSION does not suit this bundle, and is ignored."
}

narrow_to_chosen() {
    list_known "$overridden"
    apply_hip_filter
    hip_list=''
    for gpu in $chosen; do
        position=0
        for other in $known; do
            [ "$other" != "$gpu" ] || hip_list=${hip_list:+$hip_list,}$position
            position=$((position + 1))
        done
    done
    [ "$passed" = "$chosen" ] || set_variable HIP_VISIBLE_DEVICES "$hip_list"
    case "$passed " in "$chosen "*) return 0 ;; esac
    [ -z "$names_gpus" ] || refuse devices-renumbered \
        "hiding the GPUs that will not be used changes the numbers that the options give." \
        "Set HIP_VISIBLE_DEVICES=$hip_list, and count only those GPUs."
}

check_access() {
    if [ ! -e /dev/kfd ] || [ -z "$opened" ]; then
        [ -e /dev/kfd ] || absent=/dev/kfd
        refuse device-not-passed "this machine has an AMD GPU, but $absent is missing." \
            "Start a container with --device /dev/kfd --device /dev/dri."
    elif [ -n "$denied" ] || [ ! -r /dev/kfd ] || [ ! -w /dev/kfd ]; then
        refuse device-permission "this user may not open ${denied:-/dev/kfd}." \
            "Join the group that owns it, and log in again."
    fi
}

choose_amd() {
    read_kfd
    hip_list=-1
    if [ -z "$opened$absent" ]; then
        [ ! -e /dev/dxg ] || [ "$vendors" != amd ] ||
            say "not-checked: WSL does not show which GPU it has; this bundle serves $made_for."
        return 0
    fi
    apply_rocr_filter ||
        refuse bad-input "ROCR_VISIBLE_DEVICES has an empty entry." "Remove that entry." || return
    find_wanted
    if [ -n "$opened" ] && [ -z "$wanted" ]; then
        say "devices-hidden: your *_VISIBLE_DEVICES setting hides every AMD GPU."
        served=yes
        return 0
    fi
    check_access || return
    if [ -n "$per_node_overrides" ]; then choose_for ''; else choose_shared_claim; fi
    if [ -z "$chosen" ]; then
        refuse binary-missing-arch "this machine has$lacking, and this bundle serves $made_for." \
            "Make one for this machine with rocmdoctor package."
        return
    fi
    [ -z "$lacking" ] || say "binary-missing-arch: this bundle cannot use$lacking, which is left out."
    set_overrides
    narrow_to_chosen && served=yes
}
