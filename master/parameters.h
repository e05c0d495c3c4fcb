/* Gives the pull and push service what it needs of a task. */
#ifndef VD_MASTER_PARAMETERS_H
#define VD_MASTER_PARAMETERS_H

#include "master/master.h"
#include "ps/parameters/service.h"

vd_parameter_service *vd_add_parameter_service(vd_services *services, vd_master *master);

#endif
