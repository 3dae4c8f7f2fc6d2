"""The places where the Python package wants another ctypes type than the C declaration suggests.

Everything else follows the rules in ctypes_module.py, so most new fields and functions need no entry here.
"""

# By "STRUCT.FIELD".
FIELD_TYPES = {
    # A c_char_p field takes `bytes` without a copy and keeps them alive, which a c_void_p field cannot.
    "rankcall_reply.data": "c_char_p",
    "rankcall_call_group.payload": "c_char_p",
    # A slice of this pointer copies the payload out in one step, NUL bytes included.
    "rankcall_request.payload": "POINTER(c_char)",
    # NumPy gives an array's address as an integer, which only c_void_p accepts.
    "rankcall_ps_region.values": "c_void_p",
    "rankcall_ps_rows.keys": "c_void_p",
    "rankcall_ps_rows.values": "c_void_p",
}

# By the function's name and the parameter's position, counted from 0.
PARAMETER_TYPES = {
    # These two are addresses of NumPy arrays as well.
    ("rankcall_ps_client_servers_of", 2): "c_void_p",
    ("rankcall_ps_client_servers_of", 4): "c_void_p",
}
