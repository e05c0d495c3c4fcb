/* The op families, one for each table in this folder. Included with VD_FAMILY defined. */
VD_FAMILY(basic)
VD_FAMILY(control_flow)
VD_FAMILY(random)
VD_FAMILY(softmax)
VD_FAMILY(variables)
VD_FAMILY(training)
