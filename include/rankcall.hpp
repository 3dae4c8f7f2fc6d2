// rankcall for C++17: classes with the names and operations of the originals, over the C ABI.
//
// Include this header, or only the one in rankcall/cpp/ that you need, and link librankcall.so.
// rankcall/cpp/base.hpp has the rules that all classes share.
#ifndef RANKCALL_HPP
#define RANKCALL_HPP

#include "rankcall/cpp/base.hpp"
#include "rankcall/cpp/bus.hpp"
#include "rankcall/cpp/dgl.hpp"
#include "rankcall/cpp/engine.hpp"
#include "rankcall/cpp/ps.hpp"
#include "rankcall/cpp/rpc.hpp"

#endif
