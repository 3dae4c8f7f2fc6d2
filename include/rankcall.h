/* rankcall: tell every rank of a training job to do something, and know exactly who did.
 *
 * Include this header; it is valid C99 and C++11. rankcall/base.h has the rules that all calls share.
 */
#ifndef RANKCALL_H
#define RANKCALL_H

#include "rankcall/base.h"
#include "rankcall/bus.h"
#include "rankcall/console.h"
#include "rankcall/control.h"
#include "rankcall/dgl.h"
#include "rankcall/engine.h"
#include "rankcall/ps.h"
#include "rankcall/recovery.h"
#include "rankcall/report.h"
#include "rankcall/rpc.h"
#include "rankcall/snapshot.h"

#endif
