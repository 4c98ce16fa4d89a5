/* The generated model. */
#pragma once

#include <stddef.h>
#include <stdint.h>

extern int8_t model_input[];
extern const size_t model_input_bytes;

/* Runs the network on model_input, leaves model_logits, and returns the predicted class.
 * It raises the trigger before the last layers. */
unsigned model_infer(void);

/* A masked model leaves no logits and returns 0. This joins the shares of its class. */
unsigned model_label(void);
