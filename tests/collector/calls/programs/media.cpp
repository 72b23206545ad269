// Offers tables as rocDecode and rocJPEG do, and calls each slot once.
#include <cstring>

#include "expect.h"
#include "table_offer.h"

struct Large {
  uint64_t words[16];
};

// More than any of the real functions takes, to show that all of it arrives.
static const char* function(int a, long b, const char* text, long d, long e, int f, float x,
                            float y, Large large) {
  EXPECT(a == -1 && b == 2 && d == 4 && e == 5 && f == 6 && x == 0.5f && y == -2.25f);
  for (uint64_t i = 0; i < 16; i++) EXPECT(large.words[i] == ~i);
  return text + 1;
}

template <int kSlots>
void use(const char* library) {
  static struct {
    uint64_t size = 8 + 8 * kSlots;
    decltype(&function) slots[kSlots];
    decltype(&function) beyond = function;
  } table;
  for (auto& slot : table.slots) slot = function;
  offer_table(library, &table);
  offer_table(library, &table);
  EXPECT(table.beyond == function);
  Large large;
  for (uint64_t i = 0; i < 16; i++) large.words[i] = ~i;
  for (auto slot : table.slots) {
    EXPECT(slot(-1, 2, library, 4, 5, 6, 0.5f, -2.25f, large) == library + 1);
  }
}

int main() {
  use<11>("rocdecode");  // the first release's table, which is shorter
  use<12>("rocjpeg");    // a later release's, which is longer
  use<3>("another");
}
