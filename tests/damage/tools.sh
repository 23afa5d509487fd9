# Shell functions that damage the lab's install. Every change ends with the lab's command.

LIB=/usr/lib/x86_64-linux-gnu
PLUGINS=$LIB/ggml/backends0
TENSILE=$(echo $LIB/rocblas/4*/library)
program=/run/bin/llama-completion

# The overlay lets us change any library. ORIGINAL keeps showing the sound files.
ORIGINAL=/run/original
mkdir $ORIGINAL /run/upper /run/work /run/bin /run/first /run/here
mount --bind $LIB $ORIGINAL
mount -t overlay overlay -o lowerdir=$ORIGINAL,upperdir=/run/upper,workdir=/run/work $LIB
mkdir /run/opt
cp -a /opt/kfdsim /run/opt
mount --bind /run/opt /opt
cp /usr/bin/llama-completion $program
cd /run/here

# Prints the start of a sound library. Some of them are larger than 1 GB.
start_of() { head -c "${2:-200000}" "$ORIGINAL/$1"; }
# Puts standard input in the place of a file. It never writes through a link.
replace() { cat >"$1.new" && rm -rf "$1" && mv "$1.new" "$1"; }
first_on_path() { export LD_LIBRARY_PATH=/run/first${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}; }
# poke FILE OFFSET BYTES
poke() { printf "$3" | dd of="$1" bs=1 seek="$2" conv=notrunc status=none; }
# stub FILE [OPTION...] makes a library that has the file's name and one function.
stub() {
    rm -rf "$1"
    echo 'void stub(void) {}' | cc -xc - -shared -Wl,-soname,"${1##*/}" -o "$@"
}
# versioned_stub FILE VERSION
versioned_stub() {
    echo "$2 { global: stub; };" >/run/versions
    stub "$1" -Wl,--version-script=/run/versions
}
# move_to FOLDER LIBRARY... moves libraries off the search path. Links stand in for copies.
move_to() {
    folder=$1
    shift
    mkdir -p "$folder"
    for name; do
        ln -sf "$ORIGINAL/$name" "$folder/$name"
        rm -rf "${LIB:?}/$name"
    done
    ln -sfn $LIB/rocblas "$folder/rocblas"
}
# Sets PF_X in a library's PT_GNU_STACK segment.
ask_for_executable_stack() {
    /usr/bin/python3 -I - "$1" <<'END'
import struct, sys
with open(sys.argv[1], "r+b") as file:
    head = file.read(4096)
    file.seek(head.index(struct.pack("<I", 0x6474E551)) + 4)
    file.write(struct.pack("<I", 7))
END
}
