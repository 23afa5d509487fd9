"""Ways to damage the lab's install, as shell code for tools.sh. Some of them do no harm.

Each kind lists the values that `{name}` may take.
"""

ROCM = ["libhipblas.so.2", "librocblas.so.4", "libamdhip64.so.6", "libhsa-runtime64.so.1"]
OPENED_BY_HIP = ["libamd_comgr.so.3", "libxml2.so.16", "libz3.so.4"]
OWN = ["libllama.so.0", "libllama-common.so.0", "libggml.so.0", "libggml-base.so.0"]
SYSTEM = ["libgomp.so.1", "libnuma.so.1", "libdrm_amdgpu.so.1", "libelf.so.1"]
ANY = [*ROCM, *OPENED_BY_HIP, *OWN, *SYSTEM]
SMALL = ["libhipblas.so.2", "libhsa-runtime64.so.1", *OWN, *SYSTEM]
HALF_PRODUCT = "$TENSILE/*_HH_Contraction_l_Alik_Bljk_Cijk_Dijk_gfx1[01][03]0"
_NONE = [""]

KINDS = {
    # Libraries
    "removed": ("rm -rf $LIB/{name}", ANY),
    "link as a text file": ("printf {name}.1.2 | replace $LIB/{name}", ANY),
    "empty": (": | replace $LIB/{name}", ANY),
    "cut short": ("start_of {name} 9000 | replace $LIB/{name}", ANY),
    "zeros after its start": (
        "start_of {name} 4096 | replace $LIB/{name}; truncate -r $ORIGINAL/{name} $LIB/{name}",
        ANY,
    ),
    "dangling link": ("rm -rf $LIB/{name}; ln -s gone $LIB/{name}", ANY),
    "folder in its place": ("rm -rf $LIB/{name}; mkdir $LIB/{name}", ANY),
    "program in its place": ("replace $LIB/{name} </usr/bin/true", ANY),
    "for another processor": (r"stub $LIB/{name}; poke $LIB/{name} 18 '\267'", ANY),
    "another library of its name": ("stub $LIB/{name}", ANY),
    "no section headers": (
        r"replace $LIB/{name} <$ORIGINAL/{name}; poke $LIB/{name} 40 '\0\0\0\0\0\0\0\0'",
        [*SYSTEM, *OWN, "libamdhip64.so.6"],
    ),
    "for another system": (
        r"replace $LIB/{name} <$ORIGINAL/{name}; poke $LIB/{name} 7 '\11'",
        SMALL,
    ),
    "executable stack": (
        "replace $LIB/{name} <$ORIGINAL/{name}; ask_for_executable_stack $LIB/{name}",
        SMALL,
    ),
    "ROCm on no search path": (
        f"move_to {{name}} {' '.join(ROCM)} libamd_comgr.so.3",
        ["/opt/rocm/core-7.14/lib", "/opt/rocm-6.4.3/lib", "/opt/rocm/lib"],
    ),
    "moved beside the program": ("move_to /run/bin {name}", OWN),
    "moved to an unknown folder": ("move_to /run/elsewhere {name}", ANY),
    "damaged linker cache": ("echo x >/run/cache; mount --bind /run/cache /etc/ld.so.cache", _NONE),
    # The search path
    "old libstdc++ first": (
        "versioned_stub /run/first/libstdc++.so.6 GLIBCXX_3.4; first_on_path",
        _NONE,
    ),
    "old HIP first": ("versioned_stub /run/first/libamdhip64.so.6 hip_4.2; first_on_path", _NONE),
    "another program's library first": ("stub /run/first/{name}; first_on_path", ANY),
    "text file first": ("printf {name}.1 | replace /run/first/{name}; first_on_path", ANY),
    "32-bit library first": (
        r"stub /run/first/{name}; poke /run/first/{name} 4 '\1'; first_on_path",
        ANY,
    ),
    "ARM library first": (
        r"stub /run/first/{name}; poke /run/first/{name} 18 '\267'; first_on_path",
        ANY,
    ),
    "sound copy first": ("replace /run/first/{name} <$ORIGINAL/{name}; first_on_path", SMALL),
    "preload that is missing": ("export LD_PRELOAD=$LD_PRELOAD:/run/gone.so", _NONE),
    "wrong library preloaded": (
        "stub /run/first/{name}; export LD_PRELOAD=$LD_PRELOAD:/run/first/{name}",
        [*OWN, "libhipblas.so.2"],
    ),
    # The program
    "no execute bit": ("chmod a-x $program", _NONE),
    "no interpreter": ("sed -i 's|/lib64/ld-linux|/nix64/ld-linux|' $program", _NONE),
    "program for ARM": (r"poke $program 18 '\267'", _NONE),
    "program cut short": ("truncate -s 5000 $program", _NONE),
    "program on noexec": ("mount --bind -o noexec /run/bin /run/bin", _NONE),
    # Plugins
    "plugins on noexec": ("mount --bind -o noexec $PLUGINS $PLUGINS", _NONE),
    "HIP plugin removed": ("rm -f $PLUGINS/libggml-hip.so", _NONE),
    "HIP plugin cut short": (
        "start_of ggml/backends0/libggml-hip.so | replace $PLUGINS/libggml-hip.so",
        _NONE,
    ),
    "HIP plugin is no plugin": ("stub $PLUGINS/libggml-hip.so", _NONE),
    "CPU plugins removed": ("rm -f $PLUGINS/libggml-cpu*", _NONE),
    "all plugins removed": ("rm -f $PLUGINS/*", _NONE),
    "HIP plugin is a dangling link": ("ln -sf gone $PLUGINS/libggml-hip.so", _NONE),
    "only one CPU plugin": (
        "find $PLUGINS -name 'libggml-cpu*' ! -name '*-{name}.so' -delete",
        ["sapphirerapids", "zen4", "alderlake", "haswell"],
    ),
    "one CPU plugin is text": (
        "echo x | replace $PLUGINS/libggml-cpu-{name}.so",
        ["alderlake", "haswell", "zen4"],
    ),
    "one CPU plugin cut short": (
        "start_of ggml/backends0/libggml-cpu-x64.so | replace $PLUGINS/libggml-cpu-{name}.so",
        ["alderlake", "x64", "zen4"],
    ),
    "stray plugin here": ("stub /run/here/libggml-{name}.so", ["hip-old", "hip", "cpu-old"]),
    "plugin path is wrong": ("export GGML_BACKEND_PATH=/run/gone/libggml-hip.so", _NONE),
    # The folder for temporary files
    "no temporary folder": ("export {name}=/run/gone", ["TMPDIR", "TMP", "TEMP"]),
    "/tmp is read-only": ("mount --rbind /tmp /tmp; mount -o remount,bind,ro /tmp", _NONE),
    "temporary folder is full": (
        "mkdir /run/full; mount -t tmpfs -o size=64k tmpfs /run/full; export TMPDIR=/run/full",
        _NONE,
    ),
    # Tensile files
    "no Tensile files": ("rm -f $TENSILE/*", _NONE),
    "only the Tensile index": ("rm -f $TENSILE/*Contraction*", _NONE),
    "Tensile index cut short": (
        "for f in $TENSILE/*lazy*; do [ ! -e $f ] || head -c 5000 $f | replace $f; done",
        _NONE,
    ),
    "one Tensile file removed": (f"rm -f {HALF_PRODUCT}.{{name}}", ["co", "dat"]),
    "one Tensile file cut short": (
        f"for f in {HALF_PRODUCT}.{{name}}; do [ ! -e $f ] || head -c 5000 $f | replace $f; done",
        ["co", "dat"],
    ),
    "one Tensile file is a web page": (
        f"for f in {HALF_PRODUCT}.co; do [ ! -e $f ] || echo '<html>' | replace $f; done",
        _NONE,
    ),
    "Tensile index of another target": (
        "f=$TENSILE/TensileLibrary_lazy; [ ! -e ${f}_gfx1101.dat ] ||"
        " replace ${f}_gfx1030.dat <${f}_gfx1101.dat",
        _NONE,
    ),
    "unused Tensile files removed": ("rm -f $TENSILE/*{name}*", ["_ZZ_", "_DD_", "gfx90a"]),
    "Tensile variable is wrong": ("export ROCBLAS_TENSILE_LIBPATH=/run/first", _NONE),
    # Variables and devices
    "malformed override": ("export HSA_OVERRIDE_GFX_VERSION={name}", ["gfx1030", "10.3"]),
    "filter out of range": ("export {name}_VISIBLE_DEVICES=7", ["HIP", "CUDA"]),
    "no /dev/kfd": ("rm /dev/kfd", _NONE),
}
