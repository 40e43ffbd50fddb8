// types.cubin is this file as NVRTC 12.4 compiles it for sm_75 with -G.
enum Mode { MODE_ADD, MODE_SET };
struct Base { int id; };
struct Item : Base { float weights[2][3]; const Item *next; Mode mode; };
typedef unsigned Count;

extern "C" __global__ void update(Item *items, Item like, const Count count) { items[count].id = like.id; }
