// gpuexec runs AMD GPU machine code. LLVM's disassembler decodes it for the real chip. One table
// gives the meaning of each mnemonic, for all generations of chips.
#pragma once
#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <map>
#include <string>
#include <vector>

using u8 = uint8_t;
using u16 = uint16_t;
using u32 = uint32_t;
using u64 = uint64_t;
using i32 = int32_t;
using i64 = int64_t;
using std::bit_cast;

enum { VCC = 106, TTMP = 108, M0 = 124, NONE = 125, EXEC = 126, AGPR = 256 };
constexpr u64 LDS_APERTURE = 1ull << 48, SCRATCH_APERTURE = 2ull << 48; // as kfdsim.c reports

struct Operand {
    enum { OFF, SCALAR, VECTOR, NUMBER, REAL, SCC } kind = OFF;
    int reg = 0, count = 1, shift = 0, width = 32;
    bool neg = false, abs = false, sext = false;
    i64 number = 0;
    double real = 0;
};

struct Wave;
struct Inst;
using Handler = void (*)(Wave &, const Inst &);

struct Inst {
    Handler run = nullptr;
    Operand op[6];
    int count = 0, size = 0;
    u64 pc = 0;
    mutable const Inst *next = nullptr, *target = nullptr;
    Inst *partner = nullptr; // the second half of a dual-issue pair
    i32 offset = 0, offset0 = 0, offset1 = 0, bytes = 0, variant = 0;
    u32 op_sel = 0, op_sel_hi = 0, neg_lo = 0, neg_hi = 0;
    bool clamp = false, offen = false, idxen = false, sdwa = false, preserve = false;
    bool is_signed = false, d16 = false, hi = false, cmpx = false, keeps_half = true;
    bool dpp = false, bound_ctrl = false, fetch_inactive = false, saturating = false;
    float omod = 1;
    u64 dpp_enabled = ~0ull;
    int8_t dpp_lane[64];
    mutable u64 runs = 0;
    std::string text, name;
};

struct Wave {
    alignas(64) u32 v[512][64];
    u32 s[130];
    bool scc;
    int lanes, major, signalled, awaited;
    enum { RUNNING, WAITING, DONE } state;
    const Inst *next;
    u8 *lds, *scratch;
    u32 lds_size, scratch_size; // scratch: bytes a lane

    u64 mask(int reg) const { return lanes == 32 ? s[reg] : s[reg] | u64(s[reg + 1]) << 32; }
    u64 exec() const { return mask(EXEC); }
    void set_mask(int reg, u64 bits) {
        if (reg == NONE) return;
        s[reg] = bits;
        if (lanes == 64) s[reg + 1] = bits >> 32;
    }
};

[[noreturn]] void fault(const Inst *inst, const char *what);
const Inst *fetch(u64 pc);
bool bind_scalar(Inst &), bind_vector(Inst &), bind_memory(Inst &);

inline u64 scalar(const Wave &w, const Operand &o, int bits = 32) {
    switch (o.kind) {
    case Operand::SCALAR:
        if (o.reg == NONE) return 0;
        return bits == 64 && o.count > 1 ? w.s[o.reg] | u64(w.s[o.reg + 1]) << 32 : w.s[o.reg];
    case Operand::SCC: return w.scc;
    case Operand::REAL:
        return bits == 64   ? bit_cast<u64>(o.real)
               : bits == 32 ? bit_cast<u32>(float(o.real))
                            : bit_cast<u16>(_Float16(o.real));
    default: return o.number;
    }
}

inline void set_scalar(Wave &w, const Operand &o, u64 value) {
    if (o.reg == NONE) return;
    w.s[o.reg] = value;
    if (o.count > 1) w.s[o.reg + 1] = value >> 32;
}

inline float from_half(u32 bits) { return float(bit_cast<_Float16>(u16(bits))); }
inline u32 to_half(float value) { return bit_cast<u16>(_Float16(value)); }
template <class T, class F> T saturate(F x) {
    using L = std::numeric_limits<T>;
    return x != x ? 0 : x <= F(L::min()) ? L::min() : x >= F(L::max()) ? L::max() : T(x);
}
inline u32 reverse_bits(u32 x) {
    u32 r = 0;
    for (int i = 0; i < 32; i++) r |= (x >> i & 1) << (31 - i);
    return r;
}
inline u32 leading_zeros(u32 x) { return x ? std::countl_zero(x) : -1; }
inline u32 trailing_zeros(u64 x) { return x ? std::countr_zero(x) : -1; }
inline u32 leading_signs(i32 x) { return leading_zeros(x < 0 ? ~x : x); }

// Bit 0 is "less", 1 "equal", 2 "greater", 3 "unordered".
inline int relation_of(const std::string &name) {
    static const std::map<std::string, int> all = {
        {"f", 0},    {"lt", 1},   {"eq", 2},   {"le", 3},   {"gt", 4},   {"lg", 5},
        {"ne", 5},   {"ge", 6},   {"o", 7},    {"u", 8},    {"nge", 9},  {"nlg", 10},
        {"ngt", 11}, {"nle", 12}, {"neq", 13}, {"nlt", 14}, {"t", 15},   {"tru", 15}};
    return all.count(name) ? all.at(name) : -1;
}
template <class T> bool related(int r, T a, T b) {
    return (r & 1 & (a < b)) | (r >> 1 & (a == b)) | (r >> 2 & (a > b)) | (r >> 3 & (a != a || b != b));
}

inline std::vector<std::string> split(const std::string &text, char at) {
    std::vector<std::string> parts(1);
    int depth = 0;
    for (char c : text) {
        depth += (c == '[' || c == '(') - (c == ']' || c == ')');
        if (c == at && !depth) parts.emplace_back();
        else parts.back() += c;
    }
    std::erase(parts, "");
    return parts;
}

struct Table : std::map<std::string, Handler> {
    void add(const char *names, Handler handler) {
        for (auto &name : split(names, ' ')) (*this)[name] = handler;
    }
    bool bind(Inst &i) const { return count(i.name) && (i.run = at(i.name)); }
};
#define HANDLER [](Wave & w [[maybe_unused]], const Inst &i [[maybe_unused]])
#define ACTIVE(l) for (u64 left = w.exec(), l; left && (l = std::countr_zero(left), true); left &= left - 1)
