#ifndef RANKCALL_CPP_PS_HPP
#define RANKCALL_CPP_PS_HPP

#endif
