// For a test program with several scenes. Usage: PROGRAM SCENE CODE_OBJECT [ARGUMENT...]
#pragma once
#include <cstring>
#include <initializer_list>

#include "expect.h"

struct Scene {
  const char* name;
  void (*play)(char** arguments);  // from CODE_OBJECT on
};
#define SCENE(function) \
  Scene { #function, function }

inline int play(char** argv, std::initializer_list<Scene> scenes) {
  setvbuf(stdout, nullptr, _IOLBF, 0);
  for (const Scene& scene : scenes) {
    if (strcmp(scene.name, argv[1]) != 0) continue;
    scene.play(argv + 2);
    return 0;
  }
  return 2;
}
